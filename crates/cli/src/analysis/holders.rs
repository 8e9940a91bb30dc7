//! Finds which processes hold the largest functions of a report on several.

use std::cmp::Reverse;

use super::column::Readings;
use super::{Figures, add, functions};

/// This many functions are traced back to their processes.
const FUNCTIONS: usize = 3;

/// One process's part of a report, by the index of each stack in the pool. A stack may come more than once.
pub struct Contribution(Vec<(usize, i64)>);

impl Contribution {
    pub(super) fn new(latest: &Readings, base: Option<&Readings>) -> Self {
        let added = latest.all().iter().map(|(stack, estimate)| (*stack, estimate.value));
        let earlier = base.into_iter().flat_map(Readings::all);
        Self(added.chain(earlier.map(|(stack, estimate)| (*stack, estimate.value.saturating_neg()))).collect())
    }
}

impl Figures {
    /// Gives each row of the table of processes its part of the largest functions.
    pub(super) fn find_holders(&mut self) {
        let contributions = std::mem::take(&mut self.subject.contributions);
        if contributions.is_empty() {
            return;
        }
        let stacks = &self.stacks;
        let mut largest = functions::shares(self, |site| Some(site.label));
        largest.retain(|(_, share)| share.flat != 0);
        largest.sort_by_key(|&(name, share)| (Reverse(share.flat.unsigned_abs()), &stacks[name]));
        largest.truncate(FUNCTIONS);
        for (row, contribution) in self.subject.process_rows.iter_mut().zip(contributions) {
            let mut flats = vec![0; largest.len()];
            for (stack, value) in stacks.kept(&contribution.0) {
                let innermost = stacks[stacks[stack][0]].label;
                if let Some(rank) = largest.iter().position(|&(name, _)| name == innermost) {
                    add(&mut flats[rank], value);
                }
            }
            // A process in which a function shrank has no part in its growth, and the other way round.
            let parts = largest.iter().zip(flats).map(|(&(name, share), flat)| {
                (stacks[name].to_owned(), if flat.signum() == share.flat.signum() { flat.unsigned_abs() } else { 0 })
            });
            row.parts_of_largest = parts.collect();
        }
    }
}
