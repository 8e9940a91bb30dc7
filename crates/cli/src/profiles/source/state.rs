//! Tells whether the process of a dump still runs. Nothing is guessed: a pid that is missing here may belong to another
//! pid namespace, and one that is present may have been given to another process since.

use std::path::Path;
use std::process::id;

use heapprof_format::Origin;
use heapprof_format::table::layout::Field;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::Dump;
use crate::process::live::{Process, pid_namespace_of};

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
    } else {
        look_up(&latest.origin)
    };
    // A process that was killed leaves only its table, which has no title.
    let stored_title = || before.iter().chain([latest]).rev().find_map(|dump| dump.origin.title.clone());
    (state, present_title.or_else(stored_title).unwrap_or_else(|| latest.stand_in_title()))
}

/// Returns the state of the origin's process, and its present title if it runs.
fn look_up(origin: &Origin) -> (ProcessState, Option<String>) {
    let is_local = origin.host.as_deref() == Some(&rustix::system::uname().nodename().to_string_lossy());
    let Some((pid, started)) = origin.pid.zip(origin.started).filter(|_| is_local) else {
        return (ProcessState::Unknown, None);
    };
    let process = Process::open(pid).ok();
    // A table that began in another nanosecond is that of a later process, or of the program after an `exec`.
    let started_now = process.as_ref().and_then(|it| Some(it.table().ok()?.header().ok()?.get(Field::Started)));
    let has_ended = match process {
        Some(process) if started_now == Some(started) => return (ProcessState::Running, process.title()),
        Some(process) => started_now.is_some() || process.has_ended(),
        None => is_unused(pid),
    };
    let is_known = origin.pid_namespace.is_some() && origin.pid_namespace == visible_pid_namespace();
    (if has_ended && is_known { ProcessState::Ended } else { ProcessState::Unknown }, None)
}

/// Asks the kernel whether nobody has the pid, since `/proc` may hide other users' processes. No signal is sent.
fn is_unused(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// Our own pid namespace, unless `/proc` is that of another, as after `unshare --pid` without `--mount-proc`.
fn visible_pid_namespace() -> Option<String> {
    let folder = Path::new("/proc/self");
    pid_namespace_of(folder).filter(|_| folder.read_link().is_ok_and(|pid| pid == Path::new(&id().to_string())))
}
