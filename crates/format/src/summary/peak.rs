//! The part of the summary for a program that left nothing: what it held when its heap was largest.

use super::stacks::{StackPrinter, StackUsage, has_leak_check_result, leaks, usages};
use super::wording::process_name;
use crate::units::{counted, tilde};
use crate::{Profile, Samples, types};

/// A smaller peak is not worth a screen of stacks after a clean result.
const LEAST_PEAK: i64 = 64 << 10;

/// Whether the summary is about the peak. After a leak check it is not, because the verdict is what was asked for.
pub fn shows_peak(profile: &Profile, samples: &impl Samples) -> bool {
    let was_checked = has_leak_check_result(profile) || profile.coverage.leak_check.is_some();
    !was_checked && leaks(profile, samples).next().is_none() && peak(profile, samples) >= LEAST_PEAK
}

fn peak(profile: &Profile, samples: &impl Samples) -> i64 {
    profile.column(types::PEAK_SPACE).map_or(0, |column| samples.total(column))
}

/// The stacks that held anything at the peak. A profile does not count the objects of that moment.
pub(super) fn peak_stacks(profile: &Profile, samples: &impl Samples) -> impl Iterator<Item = StackUsage> {
    usages(profile, samples, types::PEAK_SPACE, types::INUSE_OBJECTS)
}

/// No line says "in N objects", so that a program that collects the leaked stacks takes none of these for one.
pub(super) fn lines(profile: &Profile, samples: &impl Samples, shown: &[StackUsage], ending: &str) -> Vec<String> {
    let amount = |bytes| format!("{}{}", tilde(profile.coverage.estimated), counted(bytes, "byte"));
    let nothing = if profile.coverage.has_every_block() { "Nothing" } else { "No sampled block" };
    let (process, peak) = (process_name(profile), amount(peak(profile, samples)));
    let mut lines = vec![format!("{nothing} was left when {process} {ending}; its peak was {peak}")];
    let printer = StackPrinter::new(profile, samples);
    for stack in shown {
        lines.push(format!("  {} at the peak", amount(stack.bytes)));
        lines.extend(printer.frame_lines(stack));
    }
    lines
}
