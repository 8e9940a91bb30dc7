//! Timestamps, and durations as people write them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// The current time in nanoseconds since 1970, which is how tables and profiles count time.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// When the file last changed, in nanoseconds since 1970.
pub fn modified(metadata: &Metadata) -> u64 {
    (metadata.mtime().max(0) as u64).saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec() as u64)
}

/// Parses an option such as `30s`, `500ms` or `1h 30m`, which must not be zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match heapprof_settings::parse_duration(text) {
        Some(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("expected a time above zero, such as 30s or 5m".into()),
    }
}
