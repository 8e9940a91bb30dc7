//! Parses the values that concern dumps: intervals, periods, signals and room. Each parser returns `None` for off.

use libc::*;

use crate::parse_duration;
use crate::value::{self, Expected};

/// Parses a number of bytes that is given as its logarithm. jemalloc writes -1 for off, and 0 is one byte.
pub fn interval(text: &[u8]) -> Result<Option<u64>, Expected> {
    if text == b"-1" || text != b"0" && is_off(text) {
        return Ok(None);
    }
    let widen = |Expected { kind, nearest }| Expected { kind: format!("off or {kind}"), nearest };
    value::logarithm::<62>(text).map(|exponent| Some(1 << exponent)).map_err(widen)
}

fn is_off(text: &[u8]) -> bool {
    value::flag(text) == Ok(false)
}

/// Parses a duration into nanoseconds. Zero means off.
pub fn period(text: &[u8]) -> Result<Option<u64>, Expected> {
    if is_off(text) {
        return Ok(None);
    }
    // Letter case never matters in a setting, so `5M` is minutes here.
    let duration = parse_duration(&String::from_utf8_lossy(text).to_ascii_lowercase());
    match duration.map(|duration| u64::try_from(duration.as_nanos())) {
        Some(Ok(0)) => Ok(None),
        Some(Ok(nanoseconds)) => Ok(Some(nanoseconds)),
        _ => Err(Expected::new("off or a time such as 500ms, 30s, 5m, 2h or 1d")),
    }
}

/// Parses the bytes that dumps may take. Zero means off.
pub fn disk_limit(text: &[u8]) -> Result<Option<u64>, Expected> {
    if is_off(text) {
        return Ok(None);
    }
    let bytes = value::size(text).ok_or_else(|| Expected::new("off or a size such as 500M or 1.5G"))?;
    Ok((bytes > 0).then_some(bytes))
}

/// The signals that can be caught, and that neither a fault nor a write of ours raises.
#[rustfmt::skip]
const SIGNALS: [(&str, c_int); 20] = [
    ("USR1", SIGUSR1), ("USR2", SIGUSR2), ("HUP", SIGHUP), ("INT", SIGINT), ("QUIT", SIGQUIT), ("ALRM", SIGALRM),
    ("TERM", SIGTERM), ("STKFLT", SIGSTKFLT), ("CHLD", SIGCHLD), ("CONT", SIGCONT), ("TSTP", SIGTSTP),
    ("TTIN", SIGTTIN), ("TTOU", SIGTTOU), ("URG", SIGURG), ("XCPU", SIGXCPU), ("VTALRM", SIGVTALRM), ("PROF", SIGPROF),
    ("WINCH", SIGWINCH), ("IO", SIGIO), ("PWR", SIGPWR),
];

/// Parses a signal's number, or its name with or without `SIG`.
pub fn signal(text: &[u8]) -> Result<Option<c_int>, Expected> {
    if is_off(text) {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(text).to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let number = text.parse().ok();
    if let Some(&(_, signal)) = SIGNALS.iter().find(|&&(known, signal)| known == name || number == Some(signal)) {
        return Ok(Some(signal));
    }
    let real_time = with_offset(name, "RTMIN", SIGRTMIN()).or(with_offset(name, "RTMAX", SIGRTMAX())).or(number);
    if real_time.is_some_and(|signal| (SIGRTMIN()..=SIGRTMAX()).contains(&signal)) {
        return Ok(real_time);
    }
    Err(Expected {
        kind: "off, or the name or number of a signal that can be caught and is no fault".into(),
        nearest: value::nearest(name.as_bytes(), ["usr2", "usr1", "hup", "rtmin"].into_iter()).map(str::to_uppercase),
    })
}

/// Parses a name such as `RTMIN` or `RTMIN+3`, where `base_name` stands for the number `base`.
fn with_offset(name: &str, base_name: &str, base: c_int) -> Option<c_int> {
    match name.strip_prefix(base_name)? {
        "" => Some(base),
        offset if offset.starts_with(['+', '-']) => base.checked_add(offset.parse().ok()?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_read_in_every_unit() {
        let milliseconds = |text: &str| period(text.as_bytes()).ok().map(|period| period.map_or(0, |n| n / 1_000_000));
        let good = ["250ms", "30", "30 S", "1.5m", ".5s", "1h30m", "1d", "0s", "off"];
        assert_eq!(good.map(milliseconds), [250, 30_000, 30_000, 90_000, 500, 5_400_000, 86_400_000, 0, 0].map(Some));
        assert_eq!(["2hours", "1e3", "5M"].map(milliseconds), [7_200_000, 1_000_000, 300_000].map(Some));
        assert_eq!(["", "s", "-1s", "1.2.3s", "5x", "1 2", "99999999999d"].map(milliseconds), [None; 7]);
    }

    #[test]
    fn signals_are_read_by_name_or_number_unless_they_are_unfit() {
        let number = |text: &str| signal(text.as_bytes()).ok().map(Option::unwrap_or_default);
        let good = ["SIGUSR2", "usr1", "12", "RTMIN+3", "sigrtmax-1", "40", "0"];
        assert_eq!(good.map(number), [12, 10, 12, 37, 63, 40, 0].map(Some));
        assert_eq!(["KILL", "9", "SEGV", "32", "65", "RTMIN-1", "RTMIN3", ""].map(number), [None; 8]);
    }

    #[test]
    fn an_interval_is_a_logarithm_or_a_size() {
        let read = ["24", "16M", "0", "-1", "off"].map(|text| interval(text.as_bytes()).unwrap());
        assert_eq!(read, [Some(1 << 24), Some(1 << 24), Some(1), None, None]);
    }
}
