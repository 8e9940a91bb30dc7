//! Waits for the processes that a command leaves running.

use std::fs;
use std::time::{Duration, Instant};

use heapprof_format::units::printable;
use rustix::process::{getpid, set_child_subreaper};

use crate::process::child::{Children, Ended, Event, forward_signal};
use crate::process::descendants::children_of;
use crate::util::output::say;
use crate::util::signals::TERMINATION;

/// The remaining processes get this long to end before we mention them, or stop waiting for them.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Makes orphaned descendants our children, and no longer init's.
pub fn adopt_orphans() {
    if let Err(error) = set_child_subreaper(Some(getpid())) {
        say(format_args!("Cannot wait for daemons, so their profiles may be missed: {error}"));
    }
}

/// Waits for the adopted children, and forwards signals to them. Returns false if the user would not wait for them all.
pub fn wait_for_daemons(children: &mut Children, mut ended: impl FnMut(Ended)) -> bool {
    // If a signal to us ended the command, the user wants to be done, so a daemon that outlives it is not waited for.
    let mut gives_up = children.was_asked_to_end();
    let mut asked_once = false;
    let mut deadline = Some(Instant::now() + GRACE_PERIOD);
    loop {
        let limit = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        match children.next_event(limit) {
            Event::NoChildren => return true,
            Event::Ended(child) => ended(child),
            Event::Signal(signal) => {
                for child in adopted() {
                    forward_signal(signal, child);
                }
                // The first request to end is only forwarded. After the second, we stop waiting.
                if TERMINATION.contains(&signal.number) && signal.number != libc::SIGHUP && !gives_up {
                    (gives_up, asked_once) = (asked_once, true);
                    deadline = Some(Instant::now() + GRACE_PERIOD);
                }
            }
            Event::Idle if !limit.is_zero() => {}
            Event::Idle if gives_up => return false,
            Event::Idle => {
                let advice = if asked_once { "Ctrl-C again stops waiting" } else { "Ctrl-C is passed on" };
                say(format_args!("Waiting for {}; {advice}", describe(&adopted())));
                deadline = None;
            }
        }
    }
}

fn adopted() -> Vec<u32> {
    children_of(std::process::id())
}

fn describe(pids: &[u32]) -> String {
    const NAMED: usize = 3;
    let name = |pid| {
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        format!("{} (pid {pid})", printable(String::from_utf8_lossy(&name).trim_end()))
    };
    let mut names: Vec<_> = pids.iter().take(NAMED).map(name).collect();
    if pids.len() > NAMED {
        names.push(format!("{} more", pids.len() - NAMED));
    }
    names.join(", ")
}
