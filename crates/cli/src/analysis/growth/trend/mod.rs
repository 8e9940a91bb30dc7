//! Tells a leak from noise, from a cache that has filled and from a buffer that swings. docs/growth.md has the rules.

use statrs::statistics::Statistics;

use super::chance;
use super::curve::Curve;

/// The chance of a false alarm that each family of tests is allowed. There are three: stacks, sites and callers.
const ALARM_CHANCE: f64 = 0.002;
/// A rise that chance would give this often is no proof, but is worth watching for longer.
const DOUBT_CHANCE: f64 = 0.02;
/// The end of a series must rise by itself, with no more than this chance of being noise.
const STILL_RISING_CHANCE: f64 = 0.01;
/// If the chance is above this, the series has levelled off.
const LEVELLED_CHANCE: f64 = 0.1;

/// A rise that comes in irregular steps must be this many times the deepest fall,
const FALLS_IN_A_RISE: f64 = 4.0;
/// and this share of the value that it began with.
const LARGE_SHARE: f64 = 0.25;
/// An irregular rise below this share is only drift.
const DRIFT_SHARE: f64 = 0.05;

/// In a large program many stacks take a few steps as it warms up. Among more than so many, an irregular rise counts
/// only once it is this share of all that the process holds.
const CROWD: f64 = 20.0;
const SHARE_IN_A_CROWD: f64 = 0.05;

/// A series has stopped once its rate falls below this share of what it was.
const STOPPED_RATE: f64 = 0.25;
/// What follows a stop is a leak only if it has this many dumps, and keeps half of its own rate.
const LEAST_DUMPS_AFTER_STOP: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    /// The series rises throughout, from the value at this index on.
    Growing { since: usize },
    /// The series rises, but that may be chance.
    Undecided(Doubt),
    /// The series rose, and then stopped.
    Levelled,
    /// The series rises and falls.
    Swinging,
    /// The series does not rise by more than its noise.
    Flat,
}

/// Why a rise is no proof yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Sampling could have made it. This many times the samples would tell.
    Noise { samples_needed: f64 },
    /// The program's own wander could have made it.
    Wander,
    /// The series has slowed, and may be about to stop.
    Slowing,
    /// Blocks from a time when sampling was off may only have been replaced.
    Gaps,
}

impl Trend {
    pub fn is_growing(self) -> bool {
        matches!(self, Self::Growing { .. })
    }

    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Undecided(_))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Growing { .. } => "growing",
            Self::Undecided(_) => "undecided",
            Self::Levelled => "levelled off",
            Self::Swinging => "swinging",
            Self::Flat => "flat",
        }
    }
}

/// A set of curves that are tested together. The more there are, the more it takes for one to stand out.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// How many have enough samples to raise an alarm at all.
    pub tested: f64,
    /// How many have fallen. As many could have risen by chance.
    pub wandering: f64,
    /// What the whole process holds at the end.
    pub whole: f64,
}

impl Family {
    /// The family of these curves, in each of so many processes, which hold `whole`.
    pub fn of(curves: impl Iterator<Item = impl std::borrow::Borrow<Curve>>, processes: usize, whole: f64) -> Self {
        let (mut tested, mut wandering) = (0, 0);
        for curve in curves {
            let curve = curve.borrow();
            let (moves, highest) = (curve.values.iter().any(|&value| value != curve.values[0]), highest(&curve.values));
            tested += usize::from(moves && highest >= 2.5 * curve.error_from(0).max(f64::MIN_POSITIVE));
            wandering += usize::from(curve.wander_from(0) > 0.0);
        }
        Self { tested: (tested.max(1) * processes) as f64, wandering: (wandering * processes) as f64, whole }
    }

    /// How many standard deviations of noise a rise needs to count.
    pub fn deviations_needed(self) -> f64 {
        chance::deviations_for(ALARM_CHANCE / self.tested)
    }

    pub fn judge(self, curve: &Curve) -> Trend {
        let Some(stop) = stop_of(curve, 0, STOPPED_RATE) else {
            return self.judge_rise(curve, 0).unwrap_or_else(|| shape_without_growth(curve));
        };
        // A leak may share its stack with a cache, or follow a start-up burst that dwarfs it.
        let (mut since, mut least_dumps) = (stop, LEAST_DUMPS_AFTER_STOP);
        while curve.values.len() - since >= least_dumps {
            match stop_of(curve, since, 0.5) {
                Some(stop) => (since, least_dumps) = (stop, least_dumps.max(curve.values.len() * 2 / 3)),
                None => return self.judge_rise(curve, since).unwrap_or_else(|| shape_without_growth(curve)),
            }
        }
        let later_rise = curve.rise_from(curve.end() * 3 / 4);
        let still_rises = later_rise > curve.rise_from(0) / 20.0 + 3.0 * curve.error_from(curve.end() * 3 / 4);
        let never_fell = curve.wander_from(0) == 0.0;
        if still_rises && never_fell && since < curve.end() * 3 / 4 + 1 {
            return Trend::Undecided(Doubt::Slowing);
        }
        shape_without_growth(curve)
    }

    /// Judges a rise that has not stopped. Returns `None` if it is nothing out of the ordinary.
    fn judge_rise(self, curve: &Curve, since: usize) -> Option<Trend> {
        let by_noise = chance_of_noise(curve, since);
        if by_noise * self.tested > DOUBT_CHANCE {
            return None;
        }
        let (by_wander, of_late) = (self.chance_of_wander(curve, since), chance_of_recent_noise(curve, since));
        if of_late > LEVELLED_CHANCE {
            return None;
        }
        if by_wander > ALARM_CHANCE {
            let rise = curve.rise_from(since);
            let is_notable = rise >= DRIFT_SHARE * curve.values[since] as f64 && rise >= 2.0 * curve.wander_from(since);
            let is_orderly = chance::of_order(&curve.values[since..]) * self.wandering <= DOUBT_CHANCE;
            return (by_wander <= DOUBT_CHANCE || is_notable && is_orderly).then_some(Trend::Undecided(Doubt::Wander));
        }
        // Every stack of a cache that has just filled gets this far, and turnover gives each a chance to go on.
        let late_tests = if curve.frees { self.tested.max(2.0) } else { 1.0 };
        if by_noise * self.tested <= ALARM_CHANCE && of_late * late_tests <= STILL_RISING_CHANCE {
            return Some(Trend::Growing { since });
        }
        // A rise's lead over its noise grows with the square root of the samples. The factor of 2 is for bad luck.
        let samples_needed = 2.0 * (self.deviations_needed() / chance::deviations_for(by_noise)).powi(2).max(1.0);
        Some(Trend::Undecided(Doubt::Noise { samples_needed }))
    }

    /// The chance that some curve of the family wanders into such a rise.
    fn chance_of_wander(self, curve: &Curve, since: usize) -> f64 {
        let steps = curve.steps_from(since);
        let by_steps = chance::of_walking(&steps) * self.tested;
        let is_uneven = steps.iter().population_variance() * steps.len() as f64 > 3.0 * curve.step_noise;
        if is_uneven && self.tested > CROWD && curve.rise_from(since) < SHARE_IN_A_CROWD * self.whole {
            return by_steps;
        } else if !curve.frees {
            return 0.0;
        }
        let least_rise = (LARGE_SHARE * curve.values[since] as f64).max(FALLS_IN_A_RISE * curve.wander_from(since));
        if curve.rise_from(since) < least_rise {
            return by_steps;
        }
        let others_wandering = self.wandering - f64::from(curve.wander_from(0) > 0.0);
        by_steps
            .min(chance::of_order(&curve.values[since..]) * others_wandering.max(f64::from(!curve.values.is_sorted())))
    }
}

/// The chance that sampling alone makes the rise from `start` on.
///
/// Where a stack also makes short-lived blocks, the dumps cannot tell that its old samples stay. Regular steps can.
fn chance_of_noise(curve: &Curve, start: usize) -> f64 {
    let (rise, noise) = (curve.rise_from(start), curve.noise[start]);
    let if_all_stayed = chance::of_noise(rise, noise.least.into()).max(chance::of_walking(&curve.steps_from(start)));
    chance::of_noise(rise, noise.most.into()).min(if_all_stayed)
}

/// The chance that sampling alone makes the rise at the end of a series, while the truth has stopped rising.
fn chance_of_recent_noise(curve: &Curve, since: usize) -> f64 {
    let (half, last_third) = ((since + curve.end()) / 2, (since + 2 * curve.end()) / 3);
    if curve.error_from(since) == 0.0 {
        return chance_of_noise(curve, half);
    } else if !curve.frees {
        // Without turnover, a cache that has filled gets no more samples at all.
        let last_quarter = (since + 3 * curve.end()) / 4;
        return if curve.rise_from(last_quarter) > 0.0 { chance_of_noise(curve, half) } else { 0.5 };
    }
    // Steps that scatter far less than the bound on the noise allows show that the old samples stay.
    let scatter = curve.steps_from(0).variance();
    let share_of_bound = scatter * curve.end() as f64 / curve.step_noise;
    let is_bound_refuted = curve.end() >= 6 && share_of_bound < if curve.values.is_sorted() { 0.5 } else { 0.15 };
    if !is_bound_refuted {
        return chance_of_noise(curve, last_third);
    }
    let observed = scatter * (curve.end() - last_third) as f64;
    chance::of_noise(curve.rise_from(last_third), observed.max(curve.noise[last_third].least.into()))
}

fn highest(values: &[i64]) -> f64 {
    values.iter().copied().max().unwrap_or(0) as f64
}

/// The dump at which the rise from `start` on came to an end: after it, the rate is below `rate_share` of what it was.
fn stop_of(curve: &Curve, start: usize, rate_share: f64) -> Option<usize> {
    if curve.end() - start < 2 || curve.rise_from(start) <= 0.0 {
        return None;
    }
    // A wait before the rise began is no pause in it.
    let has_not_begun = |&at: &usize| curve.rise_from(at) >= 0.99 * curve.rise_from(start);
    let start = (start..curve.end()).take_while(has_not_begun).last()?;
    let (steps, rise) = (curve.steps_from(start), curve.rise_from(start));
    let largest_step = (0..steps.len()).max_by(|&left, &right| steps[left].total_cmp(&steps[right]))?;
    if steps[largest_step] > 0.8 * rise {
        // One step is no trend.
        return Some(start + largest_step + 1);
    }
    // The knee is where the curve stands highest above the straight line between its ends.
    let height = |before: usize| rise - curve.rise_from(start + before) - rise * before as f64 / steps.len() as f64;
    let before = (1..steps.len()).max_by(|&left, &right| height(left).total_cmp(&height(right)))?;
    let (knee, after) = (start + before, steps.len() - before);
    let expected = steps[..before].mean() * after as f64;
    if curve.rise_from(knee) >= rate_share * expected {
        return None;
    }
    // Sampling makes a slow leak rise in stairs, and so does a vector that doubles: a short pause proves nothing.
    let of_steps = steps[..before].population_variance() * after as f64 * steps.len() as f64 / before as f64;
    let of_noise = f64::from(curve.noise[start].least) * expected / rise + curve.error_from(knee).powi(2);
    let is_unusual = expected - curve.rise_from(knee) > 2.5 * of_steps.max(of_noise).sqrt();
    (after >= before || is_unusual && after >= (steps.len() / 8).max(2)).then_some(knee)
}

fn shape_without_growth(curve: &Curve) -> Trend {
    let noisiest = (0..curve.end()).map(|start| curve.error_from(start)).fold(0.0, f64::max);
    let (mut lowest, mut largest_rise) = (f64::MAX, 0.0_f64);
    for value in curve.values.iter().map(|&value| value as f64) {
        lowest = lowest.min(value);
        largest_rise = largest_rise.max(value - lowest);
    }
    if largest_rise <= 4.0 * noisiest {
        Trend::Flat
    } else if curve.wander_from(0) < largest_rise / 4.0 {
        Trend::Levelled
    } else {
        Trend::Swinging
    }
}

#[cfg(test)]
mod tests;
