//! Figures and names as people read them.

use std::borrow::Cow;

/// The unit of a count that has a fraction. Its values are [`MILLION`] times the count.
pub const MILLIONTHS: &str = "millionths";
pub const MILLION: i64 = 1_000_000;

/// Writes a number of millionths as a decimal, without trailing zeros.
pub fn decimal(millionths: i64) -> String {
    let sign = if millionths < 0 { "-" } else { "" };
    let text = format!("{sign}{}.{:06}", (millionths / MILLION).abs(), (millionths % MILLION).abs());
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// A count with its noun, as in `1 object` and `2 objects`.
pub fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A size, as in `512 B` and `1.5 MiB`.
pub fn bytes(count: i64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let (sign, size) = (if count < 0 { "-" } else { "" }, u128::from(count.unsigned_abs()));
    if size < 1024 {
        return format!("{count} B");
    }
    // The size in tenths of a unit, rounded. The first unit in which that stays below 1024.0 is chosen.
    let tenths_of = |unit: usize| (size * 10 + (512 << (10 * unit))) >> (10 * (unit + 1));
    let unit = (0..UNITS.len()).find(|&unit| tenths_of(unit) < 10240).unwrap_or(UNITS.len() - 1);
    format!("{sign}{}.{} {}", tenths_of(unit) / 10, tenths_of(unit) % 10, UNITS[unit])
}

/// `text` with its control characters escaped, so that a name can neither steer a terminal nor forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// `text`, printable and cut to `limit` characters.
pub fn shortened(text: &str, limit: usize) -> String {
    let text = printable(text);
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// What goes before a figure that is an estimate.
pub fn tilde(is_estimate: bool) -> &'static str {
    if is_estimate { "~" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_into_the_next_unit() {
        let shown = [1023, 1024, 1536, -1536, (1 << 20) - 1, i64::MIN].map(bytes);
        assert_eq!(shown, ["1023 B", "1.0 KiB", "1.5 KiB", "-1.5 KiB", "1.0 MiB", "-8.0 EiB"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
