//! Finds a leak that many workers share, though each has too few samples of it to tell.

use std::collections::BTreeMap;

use super::curve::Curve;
use super::search::{Finding, Search};
use super::trend::Trend;
use super::verdict::LEAST_DUMPS;
use crate::analysis::{StackId, Stacks};

/// Judges the sums of the stacks that no process has claimed. Returns each process's part in what grows.
pub fn claim_shared(searches: &mut [Search], stacks: &Stacks) -> Vec<Vec<Finding>> {
    let mut findings = Vec::from_iter(searches.iter().map(|_| Vec::new()));
    // A short-lived process does nothing but warm up, and the sum of many would look like a leak.
    let longest = searches.iter().map(Search::dumps).max().unwrap_or(0);
    let is_worker = |search: &Search| search.dumps() >= LEAST_DUMPS.max(longest * 2 / 3);
    let workers = || searches.iter().filter(|search| is_worker(search));
    let Some(dumps) = workers().map(Search::dumps).min().filter(|_| workers().count() > 1) else { return findings };

    let mut sums = BTreeMap::<StackId, Curve>::new();
    for (stack, curve) in workers().flat_map(Search::unclaimed_curves) {
        sums.entry(*stack).or_insert_with(|| Curve::zero(dumps)).add(&curve.thinned_to(dumps));
    }
    // Counting two processes halves the chance of a false alarm that this search adds.
    for shared in Search::new(Vec::from_iter(sums), stacks, 2).claim(Trend::is_growing) {
        let Trend::Growing { since } = shared.trend else { continue };
        for (search, findings) in searches.iter_mut().zip(&mut findings).filter(|(search, _)| is_worker(search)) {
            let since = since * (search.dumps() - 1) / (dumps - 1);
            findings.extend(search.claim_part_of(&shared, Trend::Growing { since }));
        }
    }
    findings
}
