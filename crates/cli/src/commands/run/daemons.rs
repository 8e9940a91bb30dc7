//! Waiting for the processes that a command leaves running.

use std::fs;
use std::time::{Duration, Instant};

use heapprof_format::units::printable;
use rustix::process::{getpid, set_child_subreaper};

use crate::process::child::{Children, Ended, Event, pass_on};
use crate::process::live::children_of;
use crate::util::output::say;
use crate::util::signals::ENDING;

/// Stragglers get this long to end before they are mentioned, or left.
const PATIENCE: Duration = Duration::from_secs(1);

/// Makes orphaned descendants our children, and no longer init's.
pub fn adopt_orphans() {
    if let Err(error) = set_child_subreaper(Some(getpid())) {
        say(format_args!("Cannot wait for daemons, so their profiles may be missed: {error}"));
    }
}

/// Waits for the adopted children and passes signals on to them. False if the user would not wait for them all.
pub fn wait_for_daemons(children: &mut Children, mut ended: impl FnMut(Ended)) -> bool {
    // After the request that ended the command, a daemon that it meant to outlive it is left in peace.
    let mut leaving = children.was_asked_to_end();
    let mut asked_once = false;
    let mut deadline = Some(Instant::now() + PATIENCE);
    loop {
        let limit = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        match children.next_event(limit) {
            Event::NoChildren => return true,
            Event::Ended(child) => ended(child),
            Event::Signal(signal) => {
                adopted().into_iter().for_each(|child| pass_on(signal, child));
                if ENDING.contains(&signal.number) && signal.number != libc::SIGHUP && !leaving {
                    (leaving, asked_once) = (asked_once, true);
                    deadline = Some(Instant::now() + PATIENCE);
                }
            }
            Event::Nothing if !limit.is_zero() => {}
            Event::Nothing if leaving => return false,
            Event::Nothing => {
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
    names.extend((pids.len() > NAMED).then(|| format!("{} more", pids.len() - NAMED)));
    names.join(", ")
}
