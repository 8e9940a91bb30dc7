//! The counts of folded stacks, which may have fractions, as the whole numbers that a profile holds.

use std::ops::Sub;

use super::error::ReadError;
use super::text::TextLine;
use crate::units::{MILLION, MILLIONTHS};

const ONE: i128 = MILLION as i128;

/// A count below 2^63, to six decimals.
#[derive(Clone, Copy)]
pub(super) struct Count {
    millionths: i128,
    /// The count is not zero, but too small for six decimals.
    has_vanished: bool,
}

pub(super) fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix(['-', '+']).unwrap_or(word);
    digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') && digits.parse::<f64>().is_ok()
}

impl Count {
    /// Parses a word for which [`is_number`] holds. Returns `None` if it is too large.
    pub fn parse(word: &str) -> Option<Self> {
        // Floating point would spoil the last digits of a large whole number.
        let (whole, fraction) = word.split_once('.').unwrap_or((word, ""));
        if let Ok(whole) = whole.parse::<i64>()
            && fraction.bytes().all(|digit| digit == b'0')
        {
            return Some(Self { millionths: i128::from(whole) * ONE, has_vanished: false });
        }
        let number = word.parse::<f64>().ok().filter(|number| number.abs() < i64::MAX as f64)?;
        let millionths = number.trunc() as i128 * ONE + (number.fract() * MILLION as f64).round() as i128;
        Some(Self { millionths, has_vanished: millionths == 0 && number != 0.0 })
    }
}

impl Sub for Count {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { millionths: self.millionths - other.millionths, has_vanished: self.has_vanished || other.has_vanished }
    }
}

/// What one file's values count.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    Whole,
    Millionths,
}

impl Scale {
    /// Fractions are kept, unless the total is then too large for a profile's values.
    pub fn fitting(counts: &[Count]) -> Self {
        let total: i128 = counts.iter().map(|count| count.millionths.abs()).sum();
        let has_fractions = counts.iter().any(|count| count.millionths % ONE != 0);
        if has_fractions && i64::try_from(total).is_ok() { Self::Millionths } else { Self::Whole }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Whole => "count",
            Self::Millionths => MILLIONTHS,
        }
    }

    pub fn value_of(self, Count { millionths, .. }: Count) -> i64 {
        match self {
            Self::Whole => ((millionths + millionths.signum() * ONE / 2) / ONE) as i64,
            Self::Millionths => millionths as i64,
        }
    }

    /// Returns a note if rounding has taken a whole line's count away.
    pub fn note_on_rounding(self, counts: &[Count]) -> Option<String> {
        let is_lost = |count: &&Count| (count.has_vanished || count.millionths != 0) && self.value_of(**count) == 0;
        let lost = counts.iter().filter(is_lost).count();
        (lost > 0).then(|| format!("{lost} of the counts are too small to be kept, and are read as 0"))
    }
}

/// In `12.500` the point might group thousands. If no count shows that it does not, the file is refused, or gets a note
/// if all its counts have three decimals, as `%.3f` would write them.
pub(super) fn check_for_grouping<'a, Counts: Iterator<Item = (TextLine<'a>, &'a str)>>(
    counts: impl Fn() -> Counts,
) -> Result<Option<String>, ReadError> {
    let could_be_grouped = |count: &str| match count.trim_start_matches(['-', '+']).split_once('.') {
        Some((whole, rest)) => (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3,
        None => count.trim_start_matches(['-', '+']).len() <= 3,
    };
    if !counts().all(|(_, count)| could_be_grouped(count)) {
        return Ok(None);
    }
    let Some((line, count)) = counts().find(|(_, count)| count.contains('.')) else { return Ok(None) };
    if counts().all(|(_, count)| count.contains('.')) {
        return Ok(Some(format!("In counts such as {count}, the point is read as a decimal point")));
    }
    Err(line.error(format!("in {count} the point might group thousands: remove it, or write a fraction as {count}0")))
}
