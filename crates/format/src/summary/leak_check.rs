//! The part of the summary that only a leak check has: direct and indirect loss, and what is reachable or suppressed.

use super::stacks::{StackPrinter, StackUsage, largest, leaks, usages};
use super::wording::process_name;
use crate::units::{counted, printable};
use crate::{Profile, Samples, Suppressed, types};

/// The stacks that are printed, each list largest first.
pub(super) struct ShownLosses {
    /// Blocks that nothing points to.
    pub direct: Vec<StackUsage>,
    /// Blocks that only other lost blocks point to.
    pub indirect: Vec<StackUsage>,
}

/// Chooses `top` stacks in all. Direct losses get at least half of the places, since they are what to fix.
pub(super) fn shown_losses(profile: &Profile, samples: &impl Samples, top: usize) -> ShownLosses {
    let mut direct = largest(direct_losses(profile, samples), top);
    let mut indirect = largest(usages(profile, samples, types::INDIRECT_SPACE, types::INDIRECT_OBJECTS), top);
    direct.truncate(top - indirect.len().min(top / 2));
    indirect.truncate(top - direct.len());
    ShownLosses { direct, indirect }
}

/// The lines that follow the `Leak summary:` line. `ending` says how the process ended.
pub(super) fn lines(profile: &Profile, samples: &impl Samples, top: usize, ending: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(total_loss_line(profile, samples, ending));
    let (shown, printer) = (shown_losses(profile, samples, top), StackPrinter::new(profile, samples));
    lines.extend(shown.direct.iter().flat_map(|stack| printer.lines(stack, " lost directly")));
    lines.extend(shown.indirect.iter().flat_map(|stack| printer.lines(stack, " lost indirectly")));
    let reachable =
        amount(total(profile, samples, types::REACHABLE_SPACE), total(profile, samples, types::REACHABLE_OBJECTS));
    lines.push(format!("Still reachable: {reachable}"));
    lines.extend(suppression_lines(&profile.coverage.suppressed));
    lines
}

/// A profile has no type for direct loss: it is what is lost, less what is lost indirectly.
fn direct_losses(profile: &Profile, samples: &impl Samples) -> impl Iterator<Item = StackUsage> {
    let columns = [types::INDIRECT_SPACE, types::INDIRECT_OBJECTS].map(|name| profile.column(name));
    let direct_part = move |StackUsage { bytes, objects, index }| {
        let [indirect_bytes, indirect_objects] = columns.map(|column| column.map_or(0, |at| samples.value(index, at)));
        StackUsage {
            bytes: bytes.saturating_sub(indirect_bytes),
            objects: objects.saturating_sub(indirect_objects),
            index,
        }
    };
    leaks(profile, samples).map(direct_part).filter(|stack| stack.objects > 0)
}

/// Returns `None` if no block was lost.
fn total_loss_line(profile: &Profile, samples: &impl Samples, ending: &str) -> Option<String> {
    let lost_bytes = total(profile, samples, types::LOST_SPACE);
    let lost_objects = total(profile, samples, types::LOST_OBJECTS);
    if lost_objects <= 0 {
        return None;
    }
    let indirect_bytes = total(profile, samples, types::INDIRECT_SPACE);
    let indirect_objects = total(profile, samples, types::INDIRECT_OBJECTS);
    let direct = amount(lost_bytes.saturating_sub(indirect_bytes), lost_objects.saturating_sub(indirect_objects));
    let mut line = format!("Lost when {} {ending}: {direct} directly", process_name(profile));
    if indirect_objects > 0 {
        line += &format!(", {} through those", amount(indirect_bytes, indirect_objects));
    }
    Some(line)
}

/// A line for each pattern that hid something, then one for all the others.
fn suppression_lines(suppressed: &[Suppressed]) -> Vec<String> {
    const UNUSED_SHOWN: usize = 3;
    let pattern = |entry: &Suppressed| format!("leak:{}", printable(&entry.pattern));
    let (used, unused): (Vec<_>, Vec<_>) = suppressed.iter().partition(|entry| entry.objects > 0);
    let mut lines = Vec::new();
    for entry in used {
        lines.push(format!("Suppressed by {}: {}", pattern(entry), amount(entry.bytes, entry.objects)));
    }
    if !unused.is_empty() {
        let patterns: Vec<_> = unused.iter().copied().take(UNUSED_SHOWN).map(pattern).collect();
        let more = match unused.len() - patterns.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        lines.push(format!("Nothing was suppressed by {}{more}", patterns.join(", ")));
    }
    lines
}

fn total(profile: &Profile, samples: &impl Samples, type_name: &str) -> i64 {
    profile.column(type_name).map_or(0, |column| samples.total(column))
}

fn amount(bytes: i64, objects: i64) -> String {
    format!("{} in {}", counted(bytes, "byte"), counted(objects, "object"))
}
