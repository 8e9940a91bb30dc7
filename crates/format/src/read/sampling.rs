//! The four counts on a line of a text heap profile, and how they are scaled up from samples.

use crate::{Profile, ProfileKind, SampleType, types};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Amount {
    pub objects: i64,
    pub bytes: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub in_use: Amount,
    pub allocated: Amount,
}

impl Counts {
    pub const SHAPE: &str = "`objects: bytes [objects: bytes]`";

    /// Reads `1: 2 [3: 4]`, and returns what follows too.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let amount = |text: &str| {
            let (objects, bytes) = text.split_once(':')?;
            Some(Amount { objects: objects.trim().parse().ok()?, bytes: bytes.trim().parse().ok()? })
        };
        let (in_use, rest) = text.split_once('[')?;
        let (allocated, rest) = rest.split_once(']')?;
        Some((Self { in_use: amount(in_use)?, allocated: amount(allocated)? }, rest.trim_start()))
    }
}

/// What becomes of the fraction of a scaled count. Each format follows its own reader, so that totals agree with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fractions {
    /// The fraction is dropped, as in Go's pprof.
    Dropped,
    /// The fraction is carried to the next stack, which keeps the totals of jeprof and google-pprof.
    Carried,
}

pub(super) struct Scaler {
    /// The mean number of bytes between samples, or zero if the counts need no scaling.
    period: i64,
    fractions: Fractions,
    /// The fraction that is left over in each of the four columns.
    carried: [f64; 4],
}

impl Scaler {
    pub fn new(period: i64, fractions: Fractions) -> Self {
        Self { period, fractions, carried: Default::default() }
    }

    /// A sample's values, in the order that [`Self::describe`] gives the types.
    pub fn values(&mut self, counts: Counts) -> Vec<i64> {
        let mut values = Vec::with_capacity(self.carried.len());
        for amount in [counts.allocated, counts.in_use] {
            let factor = self.factor(amount);
            for count in [amount.objects, amount.bytes] {
                let column = values.len();
                values.push(factor.map_or(count, |factor| self.make_whole(count as f64 * factor, column)));
            }
        }
        values
    }

    /// The inverse of the chance that a block of the mean size was sampled. Returns `None` if no scaling is needed.
    fn factor(&self, Amount { objects, bytes }: Amount) -> Option<f64> {
        if self.period <= 0 || objects <= 0 || bytes <= 0 {
            return None;
        }
        let mean_size = bytes as f64 / objects as f64;
        let chance = -(-mean_size / self.period as f64).exp_m1();
        Some(1.0 / chance)
    }

    fn make_whole(&mut self, scaled: f64, column: usize) -> i64 {
        if self.fractions == Fractions::Dropped {
            return scaled as i64;
        }
        let exact = scaled + self.carried[column];
        self.carried[column] = exact - exact.round();
        exact.round() as i64
    }

    /// Gives `profile` its types. Without `cumulative`, the file's second pair of counts meant nothing and is dropped.
    pub fn describe(&self, profile: &mut Profile, cumulative: bool) {
        profile.kind = ProfileKind::Heap;
        profile.sample_types = vec![
            SampleType::new(types::ALLOC_OBJECTS, "count"),
            SampleType::new(types::ALLOC_SPACE, "bytes"),
            SampleType::new(types::INUSE_OBJECTS, "count"),
            SampleType::new(types::INUSE_SPACE, "bytes"),
        ];
        if !cumulative {
            profile.sample_types.drain(..2);
            profile.samples.iter_mut().for_each(|sample| drop(sample.values.drain(..2)));
        }
        profile.period = Some((SampleType::new("space", "bytes"), self.period.max(1)));
        profile.coverage.estimated = self.period > 1;
    }
}
