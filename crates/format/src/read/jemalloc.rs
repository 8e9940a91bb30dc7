//! jemalloc's `heap_v2` text: each stack on a line after `@`, then its counts for all threads (`t*`) and for each.

use super::builder::ProfileBuilder;
use super::error::ReadError;
use super::sampling::{Counts, Fractions, Scaler};
use super::{maps, text};
use crate::Profile;

pub(super) const HEADER: &str = "heap_v2";

pub(super) fn read(text: &str) -> Result<Profile, ReadError> {
    let mut lines = text::lines(text).filter(|line| !text::is_comment(line.text));
    let mut last = lines.next().ok_or(ReadError::Empty)?;
    let period = last.text.split_once('/').and_then(|(_, period)| period.trim().parse().ok());
    let mut scaler = Scaler::new(period.ok_or_else(|| last.expected("`heap_v2/PERIOD`"))?, Fractions::Carried);

    let mut builder = ProfileBuilder::default();
    // The stack whose counts come next.
    let mut stack = None;
    // The totals at the top of the file.
    let mut declared = None;
    let (mut listed_objects, mut listed_allocations) = (0_i64, 0_i64);
    for line in lines.by_ref() {
        last = line;
        let content = line.text.trim_start();
        if stack.is_some() && !content.starts_with('t') {
            return Err(line.expected("the counts of the stack above"));
        } else if maps::is_heading(content) {
            break;
        } else if let Some(addresses) = content.strip_prefix('@') {
            stack = Some(builder.return_addresses(addresses).map_err(|cause| line.error(cause))?);
        } else if let Some(counts) = content.strip_prefix("t*:") {
            let (counts, _) = Counts::parse(counts).ok_or_else(|| line.expected(Counts::SHAPE))?;
            match stack.take() {
                Some(stack) => {
                    listed_objects = listed_objects.saturating_add(counts.in_use.objects);
                    listed_allocations = listed_allocations.saturating_add(counts.allocated.objects);
                    builder.add_sample(stack, scaler.values(counts)).map_err(|cause| line.error(cause))?;
                }
                None if declared.is_none() => declared = Some(counts),
                None => return Err(line.expected("a stack before these counts")),
            }
        } else if !is_thread_counts(content) {
            return Err(line.expected("a stack or its counts"));
        }
    }
    // A file without mappings is still whole if its stacks add up to its totals.
    let all_listed = |all: Counts| all.in_use.objects == listed_objects && all.allocated.objects == listed_allocations;
    if !maps::is_heading(last.text) && (stack.is_some() || !declared.is_some_and(all_listed)) {
        return Err(last.error("the file is cut short: it ends before MAPPED_LIBRARIES"));
    }
    let mut profile = builder.profile;
    maps::read(lines, &mut profile)?;
    // Without prof_accum, jemalloc writes zeros.
    scaler.describe(&mut profile, listed_allocations != 0);
    Ok(profile)
}

/// Whether the line gives one thread's share of the counts above it, as in `t3: ...`.
fn is_thread_counts(line: &str) -> bool {
    let thread = line.strip_prefix('t').and_then(|rest| rest.split_once(':'));
    thread.is_some_and(|(number, _)| number.parse::<u64>().is_ok())
}
