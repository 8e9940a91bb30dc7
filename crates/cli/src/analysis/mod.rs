//! From the sources on a command line to the figures that reports show.
//!
//! [`Selection`] decides which dumps count, [`Pool`] gathers their stacks so that each address is named once, and
//! [`Stacks`] is the outcome: named, filtered, and free of anything that differs between runs.

pub mod call_graph;
pub mod functions;
pub mod growth;
mod measure;
mod options;
mod pool;
mod selection;
mod stacks;
mod trend;

use anyhow::Result;

pub use self::measure::{Measure, percent};
pub use self::options::Options;
pub use self::pool::Pool;
pub use self::selection::{Selection, Subject, WHEN_LAST_NOTED};
pub use self::stacks::{Name, Site, SiteId, StackId, Stacks};
pub use self::trend::Trend;

/// One sample type's value for each stack: each process's latest dump, less the base.
pub struct Figures {
    pub subject: Subject,
    pub measure: Measure,
    pub stacks: Stacks,
    /// By [`StackId`].
    pub values: Vec<i64>,
}

impl Figures {
    pub fn load(options: &Options) -> Result<Self> {
        let mut pool = Pool::new(options)?;
        let selection = Selection::load(options)?;
        let sample_type = selection.latest_type();
        let (subject, values) = selection.add_latest(&mut pool, std::slice::from_ref(&sample_type))?;
        let stacks = pool.into_stacks();
        let figures =
            Self { measure: subject.measure(&sample_type), values: stacks.sum_by_stack(&values[0]), subject, stacks };
        figures.subject.warn();
        if figures.stacks.is_filtered_to_nothing() {
            crate::util::output::warn("--focus and --ignore leave no stack");
        }
        Ok(figures)
    }

    pub fn total(&self) -> i64 {
        sum(self.values.iter().copied())
    }

    /// `inuse_space: ~1.5 MiB in app (pid 7693); resident size 12.0 MiB`.
    pub fn headline(&self) -> String {
        let Self { subject, measure, .. } = self;
        let total = measure.show(self.total());
        let filtered = if self.stacks.is_filtered() { " (filtered)" } else { "" };
        let mut line = format!("{}: {total}{filtered} in {}", measure.name, subject.processes);
        line.extend(subject.base.iter().map(|base| format!(", against {base}")));
        line.extend(subject.resident.iter().map(|resident| format!("; resident size {resident}")));
        line
    }

    /// The stacks that have a value.
    pub fn rows(&self) -> impl Iterator<Item = (&[SiteId], i64)> {
        self.stacks.all().zip(self.values.iter().copied()).filter(|&(_, value)| value != 0)
    }

    /// The stacks as names, outermost first. Those that read alike are summed, and they are in alphabetical order.
    pub fn paths(&self) -> Vec<(Vec<Name>, i64)> {
        let names = |stack: &[SiteId]| stack.iter().rev().map(|&site| self.stacks[site].label).collect::<Vec<_>>();
        let mut paths: Vec<_> = self.rows().map(|(stack, value)| (names(stack), value)).collect();
        paths.sort_unstable_by(|(left, _), (right, _)| {
            let parting = left.iter().zip(right).find(|(left, right)| left != right);
            parting.map_or(left.len().cmp(&right.len()), |(&left, &right)| self.stacks[left].cmp(&self.stacks[right]))
        });
        paths.dedup_by(|later, earlier| {
            let same = later.0 == earlier.0;
            if same {
                add(&mut earlier.1, later.1);
            }
            same
        });
        paths.retain(|&(_, value)| value != 0);
        paths
    }
}

/// Values come from files, so no sum of them may overflow.
pub fn add(total: &mut i64, value: i64) {
    *total = total.saturating_add(value);
}

pub fn sum(values: impl Iterator<Item = i64>) -> i64 {
    values.fold(0, i64::saturating_add)
}
