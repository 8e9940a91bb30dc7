//! How our `.heap` files tell their sampling period. The format has no place for one beside values that are already
//! scaled, so it is the name of an empty mapping, which every reader skips.

use crate::Profile;

const START: &str = "00000000-00000000 ---p 00000000 00:00 0 [heapprof:period=";

/// The line to end the mappings with, if the profile's period is known.
pub fn line(profile: &Profile) -> Option<String> {
    let &(_, period) = profile.period.as_ref().filter(|(kind, _)| kind.unit == "bytes")?;
    Some(format!("{START}{}]\n", if profile.coverage.estimated { period } else { 1 }))
}

/// What the list of mappings in a `heapprofile` file says of its sampling.
pub enum Mark {
    Period(i64),
    /// The file is from heapprof 0.1.0, which did not say.
    Missing,
    /// The file is from gperftools, which records every block.
    Foreign,
}

pub fn find(text: &str) -> Mark {
    let period = text.rsplit_once(START).and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
    match period {
        Some(period) => Mark::Period(period),
        // Only we list files without their inodes.
        None if text.contains(" 00:00 0 /") => Mark::Missing,
        None => Mark::Foreign,
    }
}
