//! Decides whether a run with `prof_leak_error:true` passes, from the leak checks of all its processes.

use heapprof_format::summary::shell_word;
use heapprof_format::units::counted;

use super::profiled::ProfiledProcess;
use crate::util::output::say;

/// Returns whether no process lost memory, and says why not. `first` is the pid of the command's own process.
///
/// A run in which no process was checked fails too, since it would otherwise pass whatever the program did.
pub fn passes(processes: &[ProfiledProcess], first: u32) -> bool {
    let all = processes.len();
    let unchecked = processes.iter().filter(|process| process.lost.is_none()).count();
    if unchecked == all {
        say("prof_leak_error: no process left a profile that was checked for leaks");
        return false;
    } else if unchecked > 0 {
        say(format_args!("prof_leak_error: {unchecked} of {all} processes could not be checked for leaks"));
    }
    let leaking = processes.iter().filter(|process| process.lost > Some(0));
    let Some(worst) = leaking.max_by_key(|process| process.lost) else { return true };
    // The first process has printed its own summary.
    if let ProfiledProcess { pid, lost: Some(lost), file: Some(file), .. } = worst
        && *pid != first
    {
        let (lost, file) = (counted(*lost, "byte"), shell_word(&file.to_string_lossy()));
        say(format_args!("prof_leak_error: pid {pid} lost {lost}; run `heapprof top --type lost_space {file}`"));
    }
    false
}
