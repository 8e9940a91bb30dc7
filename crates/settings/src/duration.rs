//! Parses durations, for `dump_every` and for the command's options alike.
//!
//! The `humantime` crate is no use here: it refuses `30`, `.5s` and `1H`, and bare numbers would need floating point.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;
/// 30.44 days.
const MONTH: u128 = 2_630_016 * SECOND;
/// 365.25 days.
const YEAR: u128 = 31_557_600 * SECOND;

/// The spellings of each unit, and its length in nanoseconds.
const UNITS: [(&[&str], u128); 10] = [
    (&["ns", "nsec", "nanos"], 1),
    (&["us", "µs", "usec"], 1_000),
    (&["ms", "msec", "millis"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], SECOND),
    (&["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    (&["h", "hr", "hrs", "hour", "hours"], 3600 * SECOND),
    (&["d", "day", "days"], DAY),
    (&["w", "wk", "wks", "week", "weeks"], 7 * DAY),
    (&["month", "months"], MONTH),
    (&["y", "yr", "yrs", "year", "years"], YEAR),
];

/// Parses a sum of terms such as `1.5m`, `2hours` or `1h 30m`, to the nearest nanosecond. A last term without a unit is
/// seconds. Returns `None` if the text is no duration, or too long a one for [`Duration`].
///
/// Letter case does not matter, except that `M` means months in a text that has no other capital letter.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let m_is_month = text.chars().all(|letter| letter == 'M' || !letter.is_uppercase());
    let mut rest = text.trim();
    let mut total: u128 = 0;
    loop {
        let (number, after_number) = split_number(rest);
        let (unit, after_unit) = split_while(after_number.trim_start(), char::is_alphabetic);
        let unit_length = match unit {
            // Spaces may group digits, as in `1 500ms`, but `1 2` is more likely a mistake than twelve seconds.
            "" if after_unit.is_empty() && !number.contains(char::is_whitespace) => SECOND,
            "M" if m_is_month => MONTH,
            _ => length_of(unit)?,
        };
        total = total.checked_add(Decimal::parse(number)?.times(unit_length)?)?;
        rest = after_unit.trim_start();
        if rest.is_empty() {
            return Some(Duration::new((total / SECOND).try_into().ok()?, (total % SECOND) as u32));
        }
    }
}

fn length_of(unit: &str) -> Option<u128> {
    let is_meant = |spellings: &[&str]| spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(unit));
    UNITS.iter().find(|(spellings, _)| is_meant(spellings)).map(|&(_, nanoseconds)| nanoseconds)
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

/// Splits off the characters that can be part of a number. No unit begins with an `e`, so that starts an exponent.
fn split_number(text: &str) -> (&str, &str) {
    split_while(text, |character| {
        matches!(character, '0'..='9' | '.' | '+' | '-' | 'e' | 'E') || character.is_whitespace()
    })
}

/// The number `mantissa * 10^exponent`.
struct Decimal {
    mantissa: u128,
    exponent: i64,
}

impl Decimal {
    /// Further digits are dropped, so that the mantissa times the longest unit fits in 128 bits.
    const SIGNIFICANT_DIGITS: usize = 21;

    /// Parses `12`, `+1.5`, `.5`, `5.` or `1e-3`, and ignores spaces.
    fn parse(text: &str) -> Option<Self> {
        let text: String = text.split_whitespace().collect();
        let text = text.strip_prefix('+').unwrap_or(&text);
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = digits.trim_start_matches('0');
        let (kept, dropped) = digits.split_at(digits.len().min(Self::SIGNIFICANT_DIGITS));
        let mantissa = if kept.is_empty() { 0 } else { kept.parse().ok()? };
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + dropped.len() as i64 - fraction.len() as i64;
        Some(Self { mantissa, exponent })
    }

    /// Multiplies by a unit's length, and rounds to the nearest whole number. Returns `None` on overflow.
    fn times(self, unit_length: u128) -> Option<u128> {
        let product = self.mantissa * unit_length;
        let power = u32::try_from(self.exponent.unsigned_abs()).ok().and_then(|exponent| 10_u128.checked_pow(exponent));
        if self.exponent >= 0 {
            product.checked_mul(power?)
        } else {
            Some(power.map_or(0, |divisor| (product + divisor / 2) / divisor))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn milliseconds(text: &str) -> Option<u128> {
        parse_duration(text).map(|duration| duration.as_millis())
    }

    #[test]
    fn numbers_may_be_written_in_any_decimal_form() {
        for text in ["0.5", ".5s", "+.5", "5e-1", "0.005E+2", "500.ms", "5 00 MS", "0.5000000000000000000000000000001"]
        {
            assert_eq!(milliseconds(text), Some(500), "{text}");
        }
        assert_eq!(milliseconds("1h30"), Some(3_630_000));
        assert_eq!(milliseconds("1e-99"), Some(0));
    }

    #[test]
    fn a_capital_m_is_months_only_among_small_letters() {
        assert_eq!(milliseconds("1h1M"), Some(3_600_000 + 2_630_016_000));
        assert_eq!(milliseconds("1H1M"), Some(3_660_000));
        assert_eq!(milliseconds("1Min"), Some(60_000));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", " ", ".", "s", "-1", "1-2s", "1e", "e3", "inf", "nan", "1 2", "1m s", "5x", "1s!", "1e20", "1e99"]
        {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(heapprof_testkit::seeded(5000))]

        #[test]
        fn whatever_humantime_accepts_has_the_same_length(
            text in "( ?[0-9][0-9 ]{0,5}(\\.[0-9 ]{1,3})? ?(nanos|nsec|ns|usec|us|µs|millis|msec|ms|seconds?|secs?|s|\
                     minutes?|mins?|m|hours?|hrs?|h|days?|d|weeks?|wks?|w|months?|M|years?|yrs?|y)){1,3} ?"
        ) {
            if let Ok(expected) = humantime::parse_duration(&text) {
                prop_assert_eq!(parse_duration(&text), Some(expected));
            }
        }

        #[test]
        fn a_bare_number_is_read_as_rust_reads_a_float(text in "\\+?[0-9]{0,4}\\.?[0-9]{0,30}([eE][+-]?[0-9])?") {
            let expected = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            let parsed = parse_duration(&text);
            prop_assert_eq!(parsed.is_some(), expected.is_some());
            if let Some((parsed, expected)) = parsed.zip(expected) {
                // A float has only 53 bits.
                prop_assert!(parsed.abs_diff(expected).as_nanos() <= 1 + (expected.as_nanos() >> 52));
            }
        }
    }
}
