//! Gathers what the profiles of many processes warn of, so that each warning is given once.

use std::collections::{BTreeMap, BTreeSet};

use heapprof_format::Coverage;

use crate::util::remarks::once_each;

#[derive(Default)]
pub struct CoverageRemarks {
    /// Each different coverage that was noted, with the process that it is of.
    noted: Vec<(Whose, Coverage)>,
}

/// How a warning names its process.
#[derive(Clone, PartialEq)]
pub enum Whose {
    /// There is only one process, so it needs no name.
    TheOnlyProcess,
    Pid(u32),
    /// The profile has no pid.
    Named(String),
}

impl CoverageRemarks {
    pub fn note(&mut self, whose: Whose, coverage: &Coverage) {
        let entry = (whose, coverage.clone());
        if !remarks_of(coverage).is_empty() && !self.noted.contains(&entry) {
            self.noted.push(entry);
        }
    }

    pub fn lines(&self) -> Vec<String> {
        // Processes seldom drop the same number of samples, so they share one warning with the sum.
        let dropped_in_all = self.dropped_by_pid().into_values().fold(0, u64::saturating_add);
        let mut remarks = Vec::new();
        for (whose, mut coverage) in self.noted.iter().cloned() {
            if matches!(whose, Whose::Pid(_)) && coverage.dropped_samples > 0 {
                coverage.dropped_samples = dropped_in_all;
            }
            remarks.extend(remarks_of(&coverage).into_iter().map(|remark| match &whose {
                Whose::TheOnlyProcess => (remark, None),
                Whose::Pid(pid) => (remark, Some(*pid)),
                Whose::Named(name) => (format!("{name}: {remark}"), None),
            }));
        }
        let mut lines = once_each(remarks);
        // A stored sum has such lines as its notes, and may be compared with the processes that it is of.
        let mut said = BTreeSet::new();
        lines.retain(|line| said.insert(line.clone()));
        lines
    }

    /// A process's later dump counts the samples that its earlier ones dropped too.
    fn dropped_by_pid(&self) -> BTreeMap<u32, u64> {
        let mut dropped = BTreeMap::new();
        for (whose, coverage) in &self.noted {
            if let Whose::Pid(pid) = whose {
                let most = dropped.entry(*pid).or_default();
                *most = coverage.dropped_samples.max(*most);
            }
        }
        dropped
    }
}

fn remarks_of(coverage: &Coverage) -> Vec<String> {
    coverage.warnings().into_iter().chain(coverage.partial_note()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_adds_neither_its_dropped_samples_nor_its_line_again() {
        let dropping = |dropped_samples| Coverage { dropped_samples, ..Coverage::default() };
        let mut remarks = CoverageRemarks::default();
        for (pid, dropped) in [(7, 50), (9, 3), (7, 20)] {
            remarks.note(Whose::Pid(pid), &dropping(dropped));
        }
        let expected = vec![format!("pids 7 and 9: {}", dropping(53).warnings()[0])];
        assert_eq!(remarks.lines(), expected);
        remarks.note(Whose::TheOnlyProcess, &Coverage { notes: expected.clone(), ..Coverage::default() });
        assert_eq!(remarks.lines(), expected);
    }
}
