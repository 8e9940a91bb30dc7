//! The parts of `heapprof watch`: following a process's figures, laying them out, and the terminal.

mod frame;
mod terminal;
mod tracker;

pub use frame::{Layout, Order, frame};
pub use terminal::{Input, Terminal, clipped};
pub use tracker::Tracker;
