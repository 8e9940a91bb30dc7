//! The steps of `heapprof run`, from preparing a command's environment to listing the profiles that it left.

mod collect;
mod daemons;
mod destination;
mod listing;
mod settings;
mod target;

pub use collect::{Fate, Outcome, Profiled, collect};
pub use daemons::{adopt_orphans, wait_for_daemons};
pub use destination::Destination;
pub use listing::listing;
pub use settings::Settings;
pub use target::obstacle;

use std::fmt::Display;
use std::io::{self, Write};

use heapprof_format::summary::LINE_PREFIX;

/// Prints a line beside the command's own output, as the library does.
pub fn say(line: impl Display) {
    _ = io::stderr().write_all(format!("{LINE_PREFIX}{line}\n").as_bytes());
}
