//! Tells whether the process of a dump still runs. Nothing is guessed: a pid that is missing here may belong to another
//! pid namespace, and one that is present may have been given to another process since.

use heapprof_format::Origin;
use heapprof_format::table::layout::Field;

use super::Dump;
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

/// Returns a process's state now, and its latest title, from its latest dump and those before it.
pub fn state_and_title(latest: &Dump, before: &[Dump]) -> (ProcessState, String) {
    let (state, present_title) = if latest.source.pid().is_some() {
        (ProcessState::Running, None)
    } else if latest.shows_the_end() {
        (ProcessState::Ended, None)
    } else if let Some(process) = running_process(&latest.origin) {
        (ProcessState::Running, process.title())
    } else {
        (ProcessState::Unknown, None)
    };
    // A process that was killed leaves only its table, which has no title.
    let stored_title = || before.iter().chain([latest]).rev().find_map(|dump| dump.origin.title.clone());
    (state, present_title.or_else(stored_title).unwrap_or_else(|| latest.stand_in_title()))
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
