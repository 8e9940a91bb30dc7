//! The part of the summary that only a leak check has: direct and indirect loss, and what is reachable or suppressed.

use super::{Holding, Options, holdings, leaks, process_name, stack_lines};
use crate::units::{counted, printable};
use crate::{Profile, types};

pub(super) fn is_checked(profile: &Profile) -> bool {
    profile.column(types::LOST_SPACE).is_some()
}

fn direct(profile: &Profile) -> Vec<Holding<'_>> {
    let indirect = |leak: &Holding, name| profile.column(name).map_or(0, |column| leak.sample.values[column]);
    let mut direct = leaks(profile);
    for leak in &mut direct {
        leak.bytes = leak.bytes.saturating_sub(indirect(leak, types::INDIRECT_SPACE));
        leak.objects = leak.objects.saturating_sub(indirect(leak, types::INDIRECT_OBJECTS));
    }
    direct.retain(|leak| leak.objects > 0);
    direct.sort_by_key(|leak| std::cmp::Reverse((leak.bytes, leak.objects)));
    direct
}

/// The `top` largest of the direct losses and of the indirect ones. Direct ones come first and get at least half of the
/// places, since they are what to fix.
fn shown_by_kind(profile: &Profile, top: usize) -> [Vec<Holding<'_>>; 2] {
    let (mut direct, mut indirect) =
        (direct(profile), holdings(profile, types::INDIRECT_SPACE, types::INDIRECT_OBJECTS));
    direct.truncate(top - indirect.len().min(top / 2));
    indirect.truncate(top - direct.len());
    [direct, indirect]
}

pub(super) fn shown(profile: &Profile, top: usize) -> Vec<Holding<'_>> {
    shown_by_kind(profile, top).into_iter().flatten().collect()
}

fn amount(bytes: i64, objects: i64) -> String {
    format!("{} in {}", counted(bytes, "byte"), counted(objects, "object"))
}

/// What follows the `Leak summary:` line.
pub(super) fn lines(profile: &Profile, options: &Options) -> Vec<String> {
    let total = |name| profile.column(name).map_or(0, |column| profile.total(column));
    let (lost_bytes, lost_objects) = (total(types::LOST_SPACE), total(types::LOST_OBJECTS));
    let (indirect_bytes, indirect_objects) = (total(types::INDIRECT_SPACE), total(types::INDIRECT_OBJECTS));
    let mut lines = Vec::new();
    if lost_objects > 0 {
        let direct = amount(lost_bytes.saturating_sub(indirect_bytes), lost_objects.saturating_sub(indirect_objects));
        let indirect =
            (indirect_objects > 0).then(|| format!(", {} through those", amount(indirect_bytes, indirect_objects)));
        let (process, indirect) = (process_name(profile), indirect.unwrap_or_default());
        lines.push(format!("Lost when {process} {}: {direct} directly{indirect}", options.ending));
    }
    for (leaks, remark) in shown_by_kind(profile, options.top).iter().zip([" lost directly", " lost indirectly"]) {
        lines.extend(leaks.iter().flat_map(|leak| stack_lines(profile, leak, remark)));
    }
    lines.push(format!("Still reachable: {}", amount(total(types::REACHABLE_SPACE), total(types::REACHABLE_OBJECTS))));

    let (used, unused): (Vec<_>, Vec<_>) = profile.coverage.suppressed.iter().partition(|hidden| hidden.objects > 0);
    for hidden in used {
        lines.push(format!(
            "Suppressed by leak:{}: {}",
            printable(&hidden.pattern),
            amount(hidden.bytes, hidden.objects)
        ));
    }
    if !unused.is_empty() {
        const NAMED: usize = 3;
        let names: Vec<_> =
            unused.iter().take(NAMED).map(|hidden| format!("leak:{}", printable(&hidden.pattern))).collect();
        let rest = if unused.len() > NAMED { format!(" and {} more", unused.len() - NAMED) } else { String::new() };
        lines.push(format!("Nothing was suppressed by {}{rest}", names.join(", ")));
    }
    lines
}
