//! Decides whether a run with `prof_leak_error:true` passes, from the leak checks of all its processes.

use std::collections::BTreeSet;

use heapprof_format::Verdict;
use heapprof_format::summary::shell_word;
use heapprof_format::units::{counted, printable};
use heapprof_settings::Settings;

use super::collect::WaitOutcome;
use super::destination::Destination;
use super::profiled::ProfiledProcess;
use crate::profiles::source::DumpName;
use crate::util::output::say;

/// Returns whether the run passes, and says why not. It also says so if a loss could have been missed.
///
/// A run in which no process was checked always fails, unless the program turned the check off, since it would otherwise
/// pass whatever the program did.
pub fn passes(
    processes: &[ProfiledProcess],
    outcome: &WaitOutcome,
    destination: &Destination,
    settings: &Settings,
) -> bool {
    if processes.iter().all(|process| process.lost.is_none() && !process.has_turned_check_off) {
        say("prof_leak_error: no verdict: no process left a profile that was checked for leaks");
        return false;
    }
    let missing = pids_without_profile(processes, outcome, destination, settings);
    let mut doubts: Vec<_> = processes.iter().filter_map(doubt).collect();
    doubts.extend(missing.iter().map(|&pid| (pid, "it left no profile that can be read")));
    // The first process has given its reason itself, if it could.
    let example = doubts.iter().min_by_key(|&&(pid, _)| pid == outcome.first);
    if let Some((pid, reason)) = example {
        let (count, all, reason) = (doubts.len(), processes.len() + missing.len(), printable(reason));
        say(format_args!(
            "prof_leak_error: no verdict: {count} of {all} processes could not be checked in full; pid {pid}: {reason}"
        ));
    }

    let leaking = processes.iter().filter(|process| process.verdict == Verdict::Lost);
    let Some(worst) = leaking.max_by_key(|process| process.lost) else {
        return doubts.is_empty() || !settings.requires_verdict;
    };
    // The first process has printed its own summary.
    if let ProfiledProcess { pid, lost: Some(lost), file: Some(file), .. } = worst
        && *pid != outcome.first
    {
        let (lost, file) = (counted(*lost, "byte"), shell_word(&file.to_string_lossy()));
        say(format_args!("prof_leak_error: pid {pid} lost {lost}; run `heapprof top --type lost_space {file}`"));
    }
    false
}

/// The pid of a process that has no verdict, with the reason.
fn doubt(process: &ProfiledProcess) -> Option<(u32, &str)> {
    match &process.verdict {
        Verdict::Unknown(reason) => Some((process.pid, reason)),
        Verdict::Clean | Verdict::Lost => None,
    }
}

/// The processes that are known only because we waited for them, or from files that gave no final profile.
fn pids_without_profile(
    processes: &[ProfiledProcess],
    outcome: &WaitOutcome,
    destination: &Destination,
    settings: &Settings,
) -> BTreeSet<u32> {
    let files = destination.new_files().unwrap_or_default();
    let mut pids: BTreeSet<_> = files.iter().filter_map(|path| DumpName::of(path)?.pid).collect();
    pids.extend(outcome.statuses.keys().filter(|&&pid| pid == outcome.first || settings.follows_children));
    for process in processes {
        pids.remove(&process.pid);
    }
    pids
}
