//! Folded stacks: `outer;inner;innermost count`, a line each. `difffolded.pl` writes two counts, before and after.

use rustc_hash::FxHashSet;

use super::builder::ProfileBuilder;
use super::error::ReadError;
use super::folded_count::{self, Count};
use super::text::{self, TextLine};
use crate::{Profile, SampleType, types};

const TWO_COUNTS_NOTE: &str = "Every line ends in two numbers, which are read as the counts before and after. If the \
                               first belongs to the function's name, put a semicolon after it";
const NUMBERED_NAMES_NOTE: &str =
    "Every line ends in two numbers, and the first is read as part of the function's name";

pub(super) fn recognises(line: &str) -> bool {
    split(line).is_some()
}

/// Whether this could be the start of a line that is too long to be seen whole.
pub(super) fn recognises_start(line: &str) -> bool {
    line.contains(';')
}

pub(super) fn read(text: &str) -> Result<Profile, ReadError> {
    let lines = || text::lines(text).filter(|line| !text::is_comment(line.text));
    let mut notes = Vec::new();
    let ends_in_two_numbers = lines().all(|line| split_two(line.text).is_some());
    let has_two_counts = ends_in_two_numbers && !has_numbered_names(lines().filter_map(|line| split_two(line.text)));
    if ends_in_two_numbers {
        notes.push(if has_two_counts { TWO_COUNTS_NOTE } else { NUMBERED_NAMES_NOTE }.to_owned());
    }

    let mut builder = ProfileBuilder::default();
    let mut counts = Vec::new();
    for line in lines() {
        let (frames, count) = frames_and_count(line, has_two_counts)?;
        let stack: Result<_, _> = names(frames).rev().map(|name| builder.named(name)).collect();
        let added = stack.and_then(|stack| builder.add_sample(stack, vec![0]));
        added.and_then(|()| builder.charge_memory(size_of::<Count>())).map_err(|cause| line.error(cause))?;
        counts.push(count);
    }
    let written_counts = || lines().filter_map(|line| Some((line, split(line.text)?.1)));
    notes.extend(folded_count::check_for_grouping(written_counts)?);

    let mut profile = builder.profile;
    let scale = folded_count::Scale::fitting(&counts);
    for (sample, &count) in profile.samples.iter_mut().zip(&counts) {
        sample.values[0] = scale.value_of(count);
    }
    notes.extend(scale.note_on_rounding(&counts));
    profile.sample_types =
        vec![SampleType::new(if has_two_counts { types::CHANGE } else { types::SAMPLES }, scale.unit())];
    profile.coverage.notes = notes;
    Ok(profile)
}

/// Returns a line's frames, and its count or the change between its two counts.
fn frames_and_count(line: TextLine<'_>, has_two_counts: bool) -> Result<(&str, Count), ReadError> {
    let take_count = |text| {
        let (rest, count) = split(text).ok_or_else(|| line.expected("`outer;inner COUNT`"))?;
        Ok::<_, ReadError>((rest, Count::parse(count).ok_or_else(|| line.error("the count is not below 2^63"))?))
    };
    let (rest, last) = take_count(line.text)?;
    if !has_two_counts {
        return Ok((rest, last));
    }
    let (frames, first) = take_count(rest)?;
    Ok((frames, last - first))
}

/// A line that ends in two numbers, read in both ways.
struct TwoReadings<'a> {
    frames_if_one_count: &'a str,
    frames_if_two_counts: &'a str,
}

/// Returns `None` unless the line could have two counts. A number that stands alone after a semicolon is a frame.
fn split_two(line: &str) -> Option<TwoReadings<'_>> {
    let (frames_if_one_count, _) = split_plain(line)?;
    let (frames_if_two_counts, _) = split_plain(frames_if_one_count)?;
    (!frames_if_two_counts.ends_with(';')).then_some(TwoReadings { frames_if_one_count, frames_if_two_counts })
}

/// Whether anything suggests that the first of each line's two numbers ends a function's name, as in `worker 2`.
fn has_numbered_names<'a>(lines: impl Iterator<Item = TwoReadings<'a>>) -> bool {
    let (mut stacks, mut numbered_leaves) = (FxHashSet::default(), FxHashSet::default());
    for line in lines {
        // A differential file lists each stack once, whereas `worker 1` and `worker 2` would now be the same.
        if !stacks.insert(line.frames_if_two_counts) || ends_in_thread(line.frames_if_two_counts) {
            return true;
        }
        numbered_leaves.extend(names(line.frames_if_one_count).next_back());
    }
    let callers = || stacks.iter().flat_map(|frames| names(frames).rev().skip(1));
    let is_leaf_also_a_caller = callers().any(|name| numbered_leaves.contains(name));
    // Some profilers end every frame in its line number. Two counts would then make three numbers.
    let are_callers_numbered = callers().next().is_some() && callers().all(|name| split_plain(name).is_some());
    let has_three_numbers = stacks.iter().any(|frames| split_plain(frames).is_some());
    // One line is too little to tell by, and one count is the usual form.
    stacks.len() < 2 || is_leaf_also_a_caller || (are_callers_numbered && !has_three_numbers)
}

/// Debuggers and runtimes call a thread `Thread 1` or `GC Thread 2`, and hardly any function has that word for its name.
fn ends_in_thread(frames: &str) -> bool {
    frames.rsplit([';', ' ']).next() == Some("Thread")
}

/// The names of a stack's frames, outermost first.
fn names(frames: &str) -> impl DoubleEndedIterator<Item = &str> {
    frames.split(';').map(str::trim).filter(|name| !name.is_empty())
}

/// Splits a line into its frames and its count. Returns `None` unless the last word looks like a number.
fn split(line: &str) -> Option<(&str, &str)> {
    let (frames, count) = line.rsplit_once(char::is_whitespace)?;
    folded_count::is_number(count).then_some((frames.trim_end(), count))
}

/// Like [`split`], for a number as `difffolded.pl` writes it, with no sign and no leading zero.
fn split_plain(line: &str) -> Option<(&str, &str)> {
    split(line).filter(|(_, count)| !matches!(count.as_bytes(), [b'+' | b'-', ..] | [b'0', b'0'..=b'9', ..]))
}
