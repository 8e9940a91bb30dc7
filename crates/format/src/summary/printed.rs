//! Which stacks and locations a summary prints. Those are the only ones worth reading DWARF for.

use super::frames::{FRAMES_SHOWN, shown_stack};
use super::leak_check::{self, ShownLosses};
use super::peak::{peak_stacks, shows_peak};
use super::stacks::{StackUsage, has_leak_check_result, largest, leaks};
use crate::own_code::{OwnCode, is_entry_point};
use crate::{LocationId, Profile, Samples};

/// The stacks of a summary, each without the locations that are never printed.
pub struct PrintedStacks(Vec<Vec<LocationId>>);

impl PrintedStacks {
    pub fn of(profile: &Profile, samples: &impl Samples, top: usize) -> Self {
        let stacks = if has_leak_check_result(profile) {
            let ShownLosses { direct, indirect } = leak_check::shown_losses(profile, samples, top);
            direct.into_iter().chain(indirect).collect()
        } else if shows_peak(profile, samples) {
            largest(peak_stacks(profile, samples), top)
        } else {
            largest(leaks(profile, samples), top)
        };
        let shown = |stack: &StackUsage| shown_stack(profile, samples.stack(stack.index).collect());
        Self(stacks.iter().map(shown).collect())
    }

    /// The locations that are printed if each stack begins in own code.
    pub fn inner_locations(&self) -> Vec<LocationId> {
        self.0.iter().flat_map(|stack| stack.iter().take(FRAMES_SHOWN)).copied().collect()
    }

    /// The other locations that it takes to find and print each own frame. The inner ones must have their lines.
    pub fn further_locations(&self, profile: &Profile) -> Vec<LocationId> {
        let own_code = OwnCode::of(profile);
        let mut further = Vec::new();
        let mut has_other_code = false;
        for stack in &self.0 {
            let depth = own_depth(profile, &own_code, stack).filter(|&depth| depth < FRAMES_SHOWN);
            further.extend(stack.iter().skip(FRAMES_SHOWN).take(depth.unwrap_or(stack.len())));
            has_other_code |= depth != Some(0);
        }
        // The file of `main` may show that what looks like a package is the project itself.
        let lacks_file = |id: &LocationId| {
            profile
                .outer_function(*id)
                .is_some_and(|function| function.file.is_empty() && is_entry_point(&function.name))
        };
        if has_other_code {
            further.extend((0..profile.locations.len() as u32).map(LocationId).filter(lacks_file));
        }
        further
    }

    /// The locations around each own frame, whose missing names are worth explaining.
    pub fn leading_locations(&self, profile: &Profile) -> Vec<LocationId> {
        let own_code = OwnCode::of(profile);
        let mut leading = self.inner_locations();
        for stack in &self.0 {
            leading.extend(own_depth(profile, &own_code, stack).map(|depth| stack[depth]));
        }
        leading
    }
}

/// The index of the first location with an own frame.
fn own_depth(profile: &Profile, own_code: &OwnCode, stack: &[LocationId]) -> Option<usize> {
    stack.iter().position(|&id| match &profile[id].lines[..] {
        [] => own_code.has(profile, id, None),
        lines => lines.iter().any(|line| own_code.has(profile, id, Some(line))),
    })
}
