//! Lengths of time, as people write them.

use std::time::Duration;

/// Reads `30s`, `500ms` or `1h 30m`. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let length = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    length.filter(|length| !length.is_zero()).ok_or_else(|| "expected a time above zero, such as 30s or 5m".into())
}
