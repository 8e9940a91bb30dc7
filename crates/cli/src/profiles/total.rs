//! The sum of a profile's samples under one type, and how far it and its change can be trusted.

use heapprof_format::{Estimate, Estimator, Profile};

#[derive(Clone, Copy)]
pub struct Total {
    estimate: Estimate,
    knows_variance: bool,
}

impl Total {
    pub fn of(profile: &Profile, column: usize) -> Self {
        let estimator = Estimator::new(profile, column);
        Self { estimate: estimator.total(profile), knows_variance: estimator.knows_variances() }
    }

    /// Returns `None` if the profile lacks the type.
    pub fn named(profile: &Profile, name: &str) -> Option<Self> {
        Some(Self::of(profile, profile.column(name)?))
    }

    pub fn value(self) -> i64 {
        self.estimate.value
    }

    pub fn variance(self) -> Option<f64> {
        self.knows_variance.then_some(self.estimate.variance)
    }

    /// The variance of the change since an earlier total of the same process. Totals do not tell which samples lived
    /// through both, so it errs on the large side.
    pub fn variance_since(self, earlier: Self) -> Option<f64> {
        (self.knows_variance && earlier.knows_variance).then(|| self.estimate.variance_since(&earlier.estimate))
    }
}
