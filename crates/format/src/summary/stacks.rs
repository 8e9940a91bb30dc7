//! Ranking a profile's stacks by the memory that they hold, and printing one with its figures.

use std::cmp::Reverse;

use super::frames::{FRAMES_SHOWN, frame_names};
use crate::units::{counted, tilde};
use crate::{Profile, Sample, types};

/// The bytes and blocks of one stack, under some pair of sample types.
pub struct StackUsage<'a> {
    pub bytes: i64,
    pub objects: i64,
    pub sample: &'a Sample,
}

/// Whether a leak check has told the profile's lost blocks from its reachable ones.
pub(super) fn has_leak_check_result(profile: &Profile) -> bool {
    profile.column(types::LOST_SPACE).is_some()
}

/// The stacks that the `Leak summary:` line counts, largest first: the lost ones after a leak check, or else all live.
pub fn leaks(profile: &Profile) -> Vec<StackUsage<'_>> {
    if has_leak_check_result(profile) {
        ranked(profile, types::LOST_SPACE, types::LOST_OBJECTS)
    } else {
        ranked(profile, types::INUSE_SPACE, types::INUSE_OBJECTS)
    }
}

/// The stacks that have anything under the given types, largest first.
pub(super) fn ranked<'a>(profile: &'a Profile, space_type: &str, objects_type: &str) -> Vec<StackUsage<'a>> {
    let (Some(space), Some(objects)) = (profile.column(space_type), profile.column(objects_type)) else {
        return Vec::new();
    };
    let usage =
        |sample: &'a Sample| StackUsage { bytes: sample.values[space], objects: sample.values[objects], sample };
    let is_used = |stack: &StackUsage| stack.bytes > 0 || stack.objects > 0;
    let mut stacks: Vec<_> = profile.samples.iter().map(usage).filter(is_used).collect();
    sort_largest_first(&mut stacks);
    stacks
}

pub(super) fn sort_largest_first(stacks: &mut [StackUsage]) {
    stacks.sort_by_key(|stack| Reverse((stack.bytes, stack.objects)));
}

/// A line with the stack's figures and `remark`, then a line for each frame.
pub(super) fn stack_lines(profile: &Profile, stack: &StackUsage, remark: &str) -> Vec<String> {
    let about = tilde(profile.coverage.estimated);
    let (bytes, objects) = (counted(stack.bytes, "byte"), counted(stack.objects, "object"));
    let mut lines = vec![format!("  {about}{bytes} in {about}{objects}{remark}")];
    for frame in frame_names(profile, stack.sample, FRAMES_SHOWN) {
        lines.push(format!("      {frame}"));
    }
    lines
}
