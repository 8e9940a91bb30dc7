//! Turning figures into text, pictures and pages. Every name that comes from a profile is escaped here.

pub mod dot;
pub mod flame;
mod measure;
pub mod page;
mod palette;
pub mod terminal;
mod text;

pub use measure::{Measure, duration, percent};
pub use text::shortened;
