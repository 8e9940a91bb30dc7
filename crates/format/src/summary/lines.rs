//! Putting the summary together: the headline, the largest stacks, the warnings, and where to read more.

use super::frames::{FRAMES_SHOWN, shown_stack};
use super::leak_check::{self, ShownLosses};
use super::resident::resident_note;
use super::stacks::{StackUsage, has_leak_check_result, leaks, stack_lines};
use super::wording::{process_name, shell_word};
use crate::units::{counted, printable, tilde};
use crate::{LeakCheckShortfall, LocationId, Profile};

/// What the summary says besides the profile's own figures.
pub struct Options<'a> {
    /// How many stacks to show.
    pub top: usize,
    /// How the process ended, as in "exited".
    pub ending: &'a str,
    /// The file to send the reader to.
    pub detail: Option<&'a str>,
}

/// The summary's lines, without [`LINE_PREFIX`](super::LINE_PREFIX).
pub fn lines(profile: &Profile, options: &Options) -> Vec<String> {
    if let Some(reason) = &profile.coverage.unfollowed {
        let process = process_name(profile);
        return vec![format!("No leak summary: the heap of {process} was not profiled: {}", printable(reason))];
    }
    let leaks = leaks(profile);
    let mut lines = vec![headline(profile, &leaks)];
    if has_leak_check_result(profile) {
        lines.extend(leak_check::lines(profile, options.top, options.ending));
    } else {
        lines.extend(still_allocated_lines(profile, &leaks, options));
    }
    lines.extend(profile.coverage.warnings().iter().map(|warning| printable(warning).into_owned()));
    lines.extend(profile.coverage.partial_note().or_else(|| resident_note(profile)));
    if let Some(detail) = options.detail
        && !leaks.is_empty()
    {
        lines.push(format!("Run `heapprof top {}` for leak detail", shell_word(detail)));
    }
    lines
}

/// The locations that a summary of `top` stacks prints, which are the only ones worth reading DWARF for.
pub fn printed_locations(profile: &Profile, top: usize) -> Vec<LocationId> {
    let stacks = if has_leak_check_result(profile) {
        let ShownLosses { direct, indirect } = leak_check::shown_losses(profile, top);
        direct.into_iter().chain(indirect).collect()
    } else {
        leaks(profile)
    };
    let printed = |stack: &StackUsage| shown_stack(profile, stack.sample).into_iter().take(FRAMES_SHOWN);
    stacks.iter().take(top).flat_map(printed).collect()
}

fn headline(profile: &Profile, leaks: &[StackUsage]) -> String {
    let sum = |part: fn(&StackUsage) -> i64| leaks.iter().map(part).fold(0, i64::saturating_add);
    let is_lower_bound = matches!(profile.coverage.leak_check, Some(LeakCheckShortfall::LowerBound(_)));
    let about = if is_lower_bound { ">= " } else { tilde(profile.coverage.estimated) };
    // Sampling can miss a stack but never invents one, so their number is a lower bound and not an estimate.
    let at_least = if is_lower_bound || profile.coverage.estimated { ">= " } else { "" };
    format!(
        "Leak summary: {about}{}, {about}{}, {at_least}{}",
        counted(sum(|leak| leak.bytes), "byte"),
        counted(sum(|leak| leak.objects), "object"),
        counted(leaks.len() as i64, "context"),
    )
}

/// The lines that follow the headline when no leak check has a result.
fn still_allocated_lines(profile: &Profile, live: &[StackUsage], options: &Options) -> Vec<String> {
    let mut lines = Vec::new();
    if !live.is_empty() {
        let has_check_failed = matches!(profile.coverage.leak_check, Some(LeakCheckShortfall::NoResult(_)));
        let advice = if has_check_failed { "" } else { "; leak_check:true shows what is lost" };
        lines.push(format!("Still allocated when {} {}{advice}", process_name(profile), options.ending));
    } else if profile.coverage.estimated {
        lines.push("Sampling can miss small leaks; lg_prof_sample:0 records every allocation".into());
    }
    lines.extend(live.iter().take(options.top).flat_map(|stack| stack_lines(profile, stack, "")));
    lines
}
