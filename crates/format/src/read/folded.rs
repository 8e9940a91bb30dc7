//! Folded stacks: `outer;inner;innermost count`, a line each.

use super::builder::ProfileBuilder;
use super::error::ReadError;
use super::text;
use crate::{Profile, SampleType, types};

pub(super) fn recognises(line: &str) -> bool {
    split(line).is_some()
}

pub(super) fn read(text: &str) -> Result<Profile, ReadError> {
    let mut builder = ProfileBuilder::default();
    for line in text::lines(text).filter(|line| !text::is_comment(line.text)) {
        let (frames, count) = split(line.text).ok_or_else(|| line.expected("`outer;inner COUNT`"))?;
        let count = whole_number(count).ok_or_else(|| line.error("the count is not a whole number below 2^63"))?;
        let frames = frames.rsplit(';').map(str::trim).filter(|name| !name.is_empty());
        let stack: Result<_, _> = frames.map(|name| builder.named(name)).collect();
        stack.and_then(|stack| builder.add_sample(stack, vec![count])).map_err(|cause| line.error(cause))?;
    }
    Ok(Profile { sample_types: vec![SampleType::new(types::SAMPLES, "count")], ..builder.profile })
}

/// Splits a line into its frames and its count. Returns `None` unless the last word looks like a number.
fn split(line: &str) -> Option<(&str, &str)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace)?;
    let digits = count.strip_prefix(['-', '+']).unwrap_or(count);
    let is_number = digits.starts_with(|c: char| c.is_ascii_digit()) && digits.parse::<f64>().is_ok();
    is_number.then_some((frames, count))
}

/// Parses a count. Scripts that sum in floating point write `12.0`, which is accepted.
/// In `12.000` the point might group thousands, so that is refused.
fn whole_number(count: &str) -> Option<i64> {
    match count.split_once('.') {
        None => count.parse().ok(),
        Some((whole, zeros)) => whole.parse().ok().filter(|_| zeros.len() != 3 && zeros.bytes().all(|b| b == b'0')),
    }
}
