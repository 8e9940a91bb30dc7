//! Turns figures into text, pictures and pages. Every name that comes from a profile is escaped here.

pub mod dot;
pub mod flame;
pub mod page;
mod palette;
pub mod process_table;
pub mod terminal;
mod text;
