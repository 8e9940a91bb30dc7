//! The four counts on a line of a text heap profile, and how they are scaled up from samples.

use crate::{Profile, ProfileKind, SampleType, types};

/// Objects, then bytes.
pub(super) type Pair = [i64; 2];

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub in_use: Pair,
    pub allocated: Pair,
}

impl Counts {
    pub const SHAPE: &str = "`objects: bytes [objects: bytes]`";

    /// Reads `1: 2 [3: 4]`, and returns what follows too.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let pair = |text: &str| {
            let (objects, bytes) = text.split_once(':')?;
            Some([objects.trim().parse().ok()?, bytes.trim().parse().ok()?])
        };
        let (in_use, rest) = text.split_once('[')?;
        let (allocated, rest) = rest.split_once(']')?;
        Some((Self { in_use: pair(in_use)?, allocated: pair(allocated)? }, rest.trim_start()))
    }
}

/// What becomes of the fraction of a scaled count. Each format follows its own reader, so that totals agree with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fractions {
    /// As Go's pprof does.
    Dropped,
    /// Carried to the next stack, which keeps the totals of jeprof and google-pprof.
    Carried,
}

pub(super) struct Scaler {
    /// The mean number of bytes between samples, or zero if the counts need no scaling.
    period: i64,
    fractions: Fractions,
    carried: [[f64; 2]; 2],
}

impl Scaler {
    pub fn new(period: i64, fractions: Fractions) -> Self {
        Self { period, fractions, carried: Default::default() }
    }

    /// A sample's values, in the order that [`Self::describe`] gives the types.
    pub fn values(&mut self, counts: Counts) -> Vec<i64> {
        let mut values = Vec::with_capacity(4);
        for (pair @ [objects, bytes], carried) in [counts.allocated, counts.in_use].into_iter().zip(&mut self.carried) {
            if self.period <= 0 || objects <= 0 || bytes <= 0 {
                values.extend(pair);
                continue;
            }
            let scale = 1.0 / -(-(bytes as f64 / objects as f64) / self.period as f64).exp_m1();
            values.extend(pair.into_iter().zip(carried).map(|(count, carried)| {
                let exact = count as f64 * scale + *carried;
                if self.fractions == Fractions::Dropped {
                    return exact as i64;
                }
                *carried = exact - exact.round();
                exact.round() as i64
            }));
        }
        values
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
