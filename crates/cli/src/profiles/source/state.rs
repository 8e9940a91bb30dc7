//! Tells whether the process of a dump still runs. Nothing is guessed: a pid that is missing here may belong to another
//! pid namespace, and one that is present may have been given to another process since.

use heapprof_format::Origin;
use heapprof_format::table::layout::Field;

use super::{Dump, Source};
use crate::process::live::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessState {
    Running,
    Ended,
    Unknown,
}

impl ProcessState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ended => "ended",
            Self::Unknown => "unknown",
        }
    }
}

impl Dump {
    /// Returns the process's state now, and its latest title. The title of one that runs may be newer than the dump.
    pub fn state_and_title(&self) -> (ProcessState, String) {
        let (state, present_title) = if matches!(self.source, Source::Process(_)) {
            (ProcessState::Running, None)
        } else if self.shows_the_end() {
            (ProcessState::Ended, None)
        } else if let Some(process) = running_process(&self.origin) {
            (ProcessState::Running, process.title())
        } else {
            (ProcessState::Unknown, None)
        };
        (state, present_title.unwrap_or_else(|| self.title()))
    }
}

/// Finds the process on this host that has the origin's pid, and whose profile began in the same nanosecond.
fn running_process(origin: &Origin) -> Option<Process> {
    if origin.host.as_deref()? != rustix::system::uname().nodename().to_string_lossy() {
        return None;
    }
    let process = Process::attach_exactly(origin.pid?).ok()?;
    let started = process.table().ok()?.header().ok()?.get(Field::Started);
    (started == origin.started?).then_some(process)
}
