//! Ranking a profile's stacks by the memory that they hold, and printing one with its figures.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::frames::{FRAMES_SHOWN, shown_from_own_frame};
use crate::own_code::OwnCode;
use crate::units::{counted, tilde};
use crate::{Profile, Sample, Samples, types};

/// The bytes and blocks of one stack, under some pair of sample types.
#[derive(Clone, Copy)]
pub struct StackUsage {
    pub bytes: i64,
    pub objects: i64,
    /// The index of the stack's sample.
    pub index: usize,
}

/// Whether a leak check has told the profile's lost blocks from its reachable ones.
pub(super) fn has_leak_check_result(profile: &Profile) -> bool {
    profile.column(types::LOST_SPACE).is_some()
}

/// The stacks that the `Leak summary:` line counts: the lost ones after a leak check, or else all live.
pub fn leaks(profile: &Profile, samples: &impl Samples) -> impl Iterator<Item = StackUsage> {
    if has_leak_check_result(profile) {
        usages(profile, samples, types::LOST_SPACE, types::LOST_OBJECTS)
    } else {
        usages(profile, samples, types::INUSE_SPACE, types::INUSE_OBJECTS)
    }
}

/// The stacks that have anything under the given types.
pub(super) fn usages(
    profile: &Profile,
    samples: &impl Samples,
    space_type: &str,
    objects_type: &str,
) -> impl Iterator<Item = StackUsage> {
    let columns = profile.column(space_type).zip(profile.column(objects_type));
    let usage = move |index| {
        let (space, objects) = columns?;
        Some(StackUsage { bytes: samples.value(index, space), objects: samples.value(index, objects), index })
    };
    (0..samples.sample_count()).map_while(usage).filter(|stack| stack.bytes > 0 || stack.objects > 0)
}

/// The `top` largest of `stacks`, largest first. Of two that are equal, the earlier comes first.
pub fn largest(stacks: impl Iterator<Item = StackUsage>, top: usize) -> Vec<StackUsage> {
    let mut kept = BinaryHeap::new();
    for stack in stacks {
        kept.push((Reverse((stack.bytes, stack.objects)), stack.index));
        if kept.len() > top {
            kept.pop();
        }
    }
    let usage = |(Reverse((bytes, objects)), index)| StackUsage { bytes, objects, index };
    kept.into_sorted_vec().into_iter().map(usage).collect()
}

/// Prints the stacks of one profile.
pub(super) struct StackPrinter<'a, S> {
    profile: &'a Profile,
    samples: &'a S,
    /// This is worked out for the first stack, since most descendants print none.
    own_code: OnceCell<OwnCode>,
}

impl<'a, S: Samples> StackPrinter<'a, S> {
    pub fn new(profile: &'a Profile, samples: &'a S) -> Self {
        Self { profile, samples, own_code: OnceCell::new() }
    }

    /// A line with the stack's figures and `remark`, then a line for each frame.
    pub fn lines(&self, stack: &StackUsage, remark: &str) -> Vec<String> {
        let about = tilde(self.profile.coverage.estimated);
        let (bytes, objects) = (counted(stack.bytes, "byte"), counted(stack.objects, "object"));
        let mut lines = vec![format!("  {about}{bytes} in {about}{objects}{remark}")];
        lines.extend(self.frame_lines(stack));
        lines
    }

    pub fn frame_lines(&self, stack: &StackUsage) -> Vec<String> {
        let own_code = self.own_code.get_or_init(|| OwnCode::of(self.profile));
        let sample = Sample { stack: self.samples.stack(stack.index).collect(), ..Sample::default() };
        let frames = shown_from_own_frame(self.profile, own_code, &sample, FRAMES_SHOWN);
        frames.iter().map(|frame| format!("      {frame}")).collect()
    }
}
