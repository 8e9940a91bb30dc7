//! Telling the user when most resident memory is not in live blocks, so that they do not hunt for a malloc leak.

use crate::units::{bytes, tilde};
use crate::{Profile, Samples, types};

/// Whether most of a large resident size lies outside live blocks.
pub fn is_mostly_elsewhere(resident: i64, live: i64) -> bool {
    const LARGE: i64 = 64 << 20;
    resident >= LARGE && live < resident / 2
}

/// The line to print if [`is_mostly_elsewhere`] holds. Returns `None` if not, or if the figures cannot be compared.
pub(super) fn resident_note(profile: &Profile, samples: &impl Samples) -> Option<String> {
    let resident = i64::try_from(profile.origin.resident_bytes?).ok()?;
    let live = samples.total(profile.column(types::INUSE_SPACE)?);
    if !is_mostly_elsewhere(resident, live) || profile.coverage.dropped_samples > 0 || profile.origin.resident_is_old {
        return None;
    }
    let free = match profile.origin.allocator_free_bytes {
        Some(free) if free >= resident as u64 / 10 => format!(" (the allocator holds {} free)", bytes(free as i64)),
        _ => String::new(),
    };
    Some(format!(
        "Resident size is {}, of which live blocks are {}{}: the rest is not a malloc leak{free}",
        bytes(resident),
        tilde(profile.coverage.estimated),
        bytes(live),
    ))
}
