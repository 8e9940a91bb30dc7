//! One sample type's value for each stack, with its variance.

use anyhow::{Result, ensure};
use heapprof_format::units::MILLIONTHS;
use heapprof_format::{Estimate, SampleType};

use super::{Stacks, add};
use crate::profiles::source::Identity;

/// One dump's estimates under one sample type, by the index of their stack in the pool.
#[derive(Default)]
pub struct Readings {
    /// They are in order of stack, with one for each stack whose value is not zero.
    estimates: Vec<(usize, Estimate)>,
    pub knows_variances: bool,
}

impl Readings {
    pub(super) fn new(mut estimates: Vec<(usize, Estimate)>, knows_variances: bool) -> Self {
        estimates.sort_by_key(|&(stack, _)| stack);
        estimates.dedup_by(|later, earlier| {
            let is_same_stack = later.0 == earlier.0;
            if is_same_stack {
                earlier.1.add(later.1);
            }
            is_same_stack
        });
        Self { estimates, knows_variances }
    }

    pub fn all(&self) -> &[(usize, Estimate)] {
        &self.estimates
    }

    pub fn get(&self, stack: usize) -> Estimate {
        let found = self.estimates.binary_search_by_key(&stack, |&(stack, _)| stack);
        found.map(|at| self.estimates[at].1).unwrap_or_default()
    }
}

/// The figures of a report, while its stacks are still in the pool. A stack may come more than once.
#[derive(Default)]
pub struct PoolColumn {
    figures: Vec<(usize, (i64, f64))>,
    lacks_variances: bool,
}

impl PoolColumn {
    /// The sum of the `latest` readings, less those of the `base`. Two of the same process share some of their samples.
    pub(super) fn of_change<'a>(
        base: impl Iterator<Item = (Option<&'a Identity>, &'a Readings)>,
        latest: impl Iterator<Item = (Option<&'a Identity>, &'a Readings)>,
    ) -> Self {
        let (mut column, mut base) = (Self::default(), Vec::from_iter(base));
        for (process, readings) in latest {
            let same_process = base.iter().position(|&(earlier, _)| earlier.is_some() && earlier == process);
            column.add_change(same_process.map(|at| base.swap_remove(at).1), Some(readings));
        }
        base.into_iter().for_each(|(_, readings)| column.add_change(Some(readings), None));
        column
    }

    /// Adds the change of one process. Where a dump is missing, the process has nothing.
    fn add_change(&mut self, earlier: Option<&Readings>, later: Option<&Readings>) {
        self.lacks_variances |= [earlier, later].into_iter().flatten().any(|readings| !readings.knows_variances);
        let nothing = Readings::default();
        let (earlier, later) = (earlier.unwrap_or(&nothing), later.unwrap_or(&nothing));
        let only_earlier = earlier.all().iter().filter(|&&(stack, _)| later.get(stack).value == 0);
        for &(stack, _) in later.all().iter().filter(|(_, now)| now.value != 0).chain(only_earlier) {
            let (before, now) = (earlier.get(stack), later.get(stack));
            self.figures.push((stack, (now.value.saturating_sub(before.value), now.variance_since(&before))));
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = i64> {
        self.figures.iter().map(|&(_, (value, _))| value)
    }
}

/// Refuses values with fractions whose sum a figure cannot hold. Each file's fit, but several together may not.
pub(super) fn check_fractions_fit(kind: &SampleType, values: impl Iterator<Item = i64>) -> Result<()> {
    ensure!(
        kind.unit != MILLIONTHS
            || values.fold(0_i64, |sum, value| sum.saturating_add(value.saturating_abs())) < i64::MAX,
        "some counts have fractions, and the total is too large for that: round them to whole numbers"
    );
    Ok(())
}

/// Both lists are indexed by [`StackId`](super::StackId).
pub struct Column {
    pub values: Vec<i64>,
    /// It is `None` if some dump cannot tell. The variance of a sum of stacks is the sum of theirs.
    pub variances: Option<Vec<f64>>,
}

impl Column {
    pub fn of(pooled: &PoolColumn, stacks: &Stacks) -> Self {
        let count = stacks.all().count();
        let (mut values, mut variances) = (vec![0; count], vec![0.0; count]);
        for (stack, (value, variance)) in stacks.kept(&pooled.figures) {
            add(&mut values[stack.0 as usize], value);
            variances[stack.0 as usize] += variance;
        }
        Self { values, variances: (!pooled.lacks_variances).then_some(variances) }
    }
}
