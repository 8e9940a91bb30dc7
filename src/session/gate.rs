//! `prof_leak_error` and `require_verdict`: from the verdict of a leak check to the first process's exit status.
//!
//! A process that has no session has no verdict either, so this also works where profiling never began or has stopped.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use heapprof_format::file_name::DumpKind;
use heapprof_format::{Profile, SampleType, Verdict, types};
use spin::Once;

use super::hooks::Hooks;
use super::state::Session;
use crate::base::exclusive;
use crate::output::{Log, Output};
use crate::process::{Process, tree};
use crate::settings::Settings;
use crate::sys::process;

/// What the gate needs in a process that ends without a session.
#[derive(Clone, Copy)]
pub(super) struct Fallback {
    pub settings: &'static Settings,
    pub hooks: &'static dyn Hooks,
    pub process: Process,
    /// Why there would be no session, as the end of a sentence.
    pub reason: &'static str,
}

static FALLBACK: Once<Fallback> = Once::new();
/// The pid of this process, if it is a fork child that was to be profiled. A `vfork` child has another.
static FORK_CHILD: AtomicU32 = AtomicU32::new(0);
/// Several exit handlers come here, and only the first explains.
static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);

/// Notes at the start that this process is to be checked, if the settings say so.
pub(super) fn expect_verdict(fallback: Fallback) {
    let Fallback { settings, process, .. } = fallback;
    if settings.fails_on_leak && (process.is_first || settings.is_enabled && settings.follows_children) {
        FALLBACK.call_once(|| fallback);
    }
}

/// Notes that this fork child is to be checked, if its parent is.
pub(super) fn expect_verdict_of_child() {
    if FALLBACK.get().is_some_and(|fallback| fallback.settings.follows_children) {
        FORK_CHILD.store(process::id().unwrap_or(0), Relaxed);
    }
}

/// Returns `None` if no verdict is expected of the calling process.
pub(super) fn fallback() -> Option<Fallback> {
    let started = *FALLBACK.get()?;
    match process::id()? {
        pid if pid == FORK_CHILD.load(Relaxed) => Some(Fallback { process: Process::current_child(), ..started }),
        pid => (pid == started.process.pid).then_some(started),
    }
}

/// The status to exit with after the final report, if the program asked for `status`.
pub(super) fn exit_status(session: &Session, status: c_int) -> c_int {
    let (settings, Output { process, log, .. }) = (session.setup.settings, &session.output);
    let is_gate = settings.fails_on_leak && process.is_first && is_success(status);
    let Some(check) = session.leak_check.as_ref().filter(|_| is_gate) else { return status };
    let say = |line: std::fmt::Arguments| log.say_briefly(line);
    match check.final_verdict() {
        Some(Verdict::Lost) => {
            let status = check.status_for_loss();
            if !HAS_EXPLAINED.swap(true, Relaxed) {
                say(format_args!("prof_leak_error: memory was lost, so the exit status is {status}"));
            }
            status
        }
        Some(Verdict::Unknown(reason)) => without_verdict(reason, status, settings, say),
        Some(Verdict::Clean) if session.exit_barrier.has_report_succeeded() => status,
        _ => without_verdict("the final report could not be completed", status, settings, say),
    }
}

impl Fallback {
    /// Like [`exit_status`], for a process without a session.
    pub(super) fn exit_status(&self, status: c_int) -> c_int {
        if !self.process.is_first && self.settings.writes_final && !HAS_EXPLAINED.swap(true, Relaxed) {
            _ = exclusive::run_if_free(|| self.write_empty_profile());
        }
        if !self.process.is_first || !is_success(status) {
            return status;
        }
        without_verdict(self.reason, status, self.settings, Log::say_without_session)
    }

    /// A descendant keeps its status, so only a file can tell `heapprof run` that it went unchecked.
    fn write_empty_profile(&self) {
        let mut profile = Profile::default();
        let (objects, space) = (types::INUSE_OBJECTS, types::INUSE_SPACE);
        profile.sample_types = vec![SampleType::new(objects, "count"), SampleType::new(space, "bytes")];
        profile.origin.pid = Some(self.process.pid);
        profile.origin.command = Some(String::from_utf8_lossy(tree::command()).into());
        profile.coverage.unfollowed = Some(self.reason.into());
        _ = Output::new(self.settings, self.process).files.write(&profile, &profile.samples, DumpKind::Final);
    }
}

/// Only the lowest byte of a status reaches the parent.
fn is_success(status: c_int) -> bool {
    status as u8 == 0
}

fn without_verdict(reason: &str, status: c_int, settings: &Settings, say: impl Fn(std::fmt::Arguments)) -> c_int {
    if !HAS_EXPLAINED.swap(true, Relaxed) {
        say(format_args!("prof_leak_error: no verdict: {reason}"));
        match settings.requires_verdict {
            true => say(format_args!("require_verdict: a loss could have been missed, so the exit status is 1")),
            false => say(format_args!("prof_leak_error: the exit status stays 0; require_verdict:true makes it 1")),
        }
    }
    if settings.requires_verdict { 1 } else { status }
}
