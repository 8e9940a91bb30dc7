//! Profiles that are written while the program runs: on request, as it allocates, on a period and on a signal.

pub mod growth;
pub mod helper;
mod last_thread;
mod signal;
mod to_path;

use std::ffi::CStr;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use heapprof_format::Profile;
use heapprof_format::file_name::DumpKind;

use crate::errand::{self, Failure};
use crate::lifecycle::exit;
use crate::report::{self, files, log};
use crate::stats::allocator::{self, Usage};
use crate::sys::{self, Errno};
use crate::{private_heap, settings};

#[derive(Clone, Copy)]
enum Reason {
    Interval,
    Manual,
    HighWater,
}

/// How many dumps there have been for each reason.
static COUNTS: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];
static FAILURES: AtomicU32 = AtomicU32::new(0);
/// Somebody has overwritten the table. That has been said, and will not mend.
static IS_UNREADABLE: AtomicBool = AtomicBool::new(false);

impl Reason {
    fn next_kind(self) -> DumpKind {
        let number = COUNTS[self as usize].fetch_add(1, Relaxed);
        match self {
            Self::Interval => DumpKind::Interval(number),
            Self::Manual => DumpKind::Manual(number),
            Self::HighWater => DumpKind::HighWater(number),
        }
    }
}

/// `heapprof_dump`. A failure is the caller's to report.
pub fn on_request(path: Option<&CStr>) -> sys::Result<()> {
    let settings = settings::get().ok_or(Errno(libc::ENOTSUP))?;
    let usage = allocator::ask_for_caller();
    let written = errand::run(|| {
        let written = with_profile(usage, |profile| match path {
            Some(path) => to_path::write(profile, path, settings.format),
            None => files::write_numbered(profile, settings, Reason::Manual.next_kind())
                .map(drop)
                .map_err(|failure| failure.error),
        });
        written.unwrap_or(Err(Errno(libc::EIO)))
    });
    written.map_err(|failure| match failure {
        Failure::OutOfMemory => Errno(libc::ENOMEM),
        Failure::Panicked => Errno(libc::EIO),
        Failure::Busy => Errno(libc::EBUSY),
    })?
}

/// Has `run` make an errand of a job that nobody waits for. If another errand is in the way, the job is left undone.
fn unattended<Job: FnOnce()>(run: fn(Job) -> Result<(), Failure>, job: Job) {
    match run(job) {
        Ok(()) | Err(Failure::Busy) => {}
        Err(failure) => {
            if let Some(tally) = count_failure() {
                log::say_briefly(format_args!("Cannot write a dump: {failure}{tally}"));
            }
        }
    }
}

/// Writes the next numbered dump, in an errand. There is none after the final profile, which readers take for the last.
fn write_or_say(reason: Reason, usage: Option<Usage>) {
    let Some(settings) = settings::get().filter(|_| !exit::has_finished()) else { return };
    with_profile(usage, |profile| {
        if let Err(failure) = files::write_numbered(profile, settings, reason.next_kind())
            && let Some(tally) = count_failure()
        {
            log::say(&format!("{failure}{tally}"));
        }
    });
}

fn with_profile<T>(usage: Option<Usage>, job: impl FnOnce(&Profile) -> T) -> Option<T> {
    if IS_UNREADABLE.load(Relaxed) {
        return None;
    }
    allocator::note(usage);
    let snapshot = report::named_snapshot();
    // Left there, it would pass for the figure of a later moment.
    allocator::note(None);
    IS_UNREADABLE.store(snapshot.is_none(), Relaxed);
    let result = snapshot.map(|snapshot| job(snapshot.heap()));
    private_heap::trim();
    result
}

/// Returns the end of the message if this failure is to be told: the 1st, the 10th, the 100th and so on.
fn count_failure() -> Option<impl Display> {
    let count = FAILURES.fetch_add(1, Relaxed).saturating_add(1);
    let tally = move |out: &mut std::fmt::Formatter| match count {
        1 => write!(out, "; later dumps will still be tried"),
        _ => write!(out, "; {count} dumps have failed so far"),
    };
    (10u32.pow(count.ilog10()) == count).then(|| std::fmt::from_fn(tally))
}

pub fn reset_in_child() {
    COUNTS.iter().chain([&FAILURES]).for_each(|count| count.store(0, Relaxed));
    IS_UNREADABLE.store(false, Relaxed);
}
