//! Gathers what the profiles of many processes warn of, so that each warning is given once.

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
        let with_pids = self.noted.iter().filter(|(whose, _)| matches!(whose, Whose::Pid(_)));
        let dropped_in_all = with_pids.map(|(_, coverage)| coverage.dropped_samples).fold(0, u64::saturating_add);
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
        once_each(remarks)
    }
}

fn remarks_of(coverage: &Coverage) -> Vec<String> {
    coverage.warnings().into_iter().chain(coverage.partial_note()).collect()
}
