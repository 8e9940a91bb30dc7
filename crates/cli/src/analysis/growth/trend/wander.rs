//! Whether the program's own ups and downs could have made a rise.

use statrs::statistics::Statistics;

use super::Family;
use crate::analysis::growth::chance;
use crate::analysis::growth::curve::{Curve, Frees};

/// A rise in irregular steps must be this many times the deepest fall.
const FALLS_IN_A_RISE: f64 = 4.0;

/// It must also be this many times the value that it began with: if blocks were seen to be freed; if so, but the series is
/// long and its falls are half as deep; and if the files do not tell.
const LARGE_IF_FREEING: f64 = 3.0;
const LARGE_IF_SMOOTH: f64 = 1.0;
const LARGE_IF_UNKNOWN: f64 = 0.25;

/// An irregular rise below this share of that value is only drift.
const DRIFT_SHARE: f64 = 0.05;

/// In a large program many stacks take a few small steps as it warms up. That is allowed for among more than so many.
const CROWD: f64 = 20.0;

/// The chance that some curve of the family wanders into such a rise.
pub fn chance_of_rise(family: Family, curve: &Curve, since: usize) -> f64 {
    let (steps, rise) = (curve.steps_from(since), curve.rise_from(since));
    let by_steps = chance_of_regular_steps(curve, since) * family.tested;
    let scatter = steps.iter().population_variance() * steps.len() as f64;
    if scatter < 3.0 * curve.step_noise {
        // The steps scatter little more than sampling makes them, so the program adds little of its own.
        let by_scatter = chance::of_noise(rise, scatter.max(curve.noise[since].most.into())) * family.tested;
        return if curve.frees == Frees::Nothing { 0.0 } else { by_steps.min(by_scatter) };
    }
    let is_long_and_smooth = steps.len() >= 10 && rise >= 2.0 * FALLS_IN_A_RISE * curve.wander_from(since);
    let (large_share, wanderers) = match curve.frees {
        _ if family.tested > CROWD && !family.is_material(rise) => return by_steps,
        Frees::Nothing => return 0.0,
        Frees::Unknown => (LARGE_IF_UNKNOWN, family.wandering),
        Frees::Blocks if is_long_and_smooth => (LARGE_IF_SMOOTH, family.wandering.max(1.0)),
        Frees::Blocks => (LARGE_IF_FREEING, family.wandering.max(1.0)),
    };
    let least_rise = (large_share * curve.values[since] as f64).max(FALLS_IN_A_RISE * curve.wander_from(since));
    if rise < least_rise { by_steps } else { by_steps.min(chance::of_order(&curve.values[since..]) * wanderers) }
}

/// The chance of a random walk's steps being as regular. One odd step, such as a collection, may be left out.
fn chance_of_regular_steps(curve: &Curve, since: usize) -> f64 {
    let mut steps = curve.steps_from(since);
    let (of_all, mean) = (chance::of_walking(&steps), steps.iter().mean());
    let oddest =
        (0..steps.len()).max_by(|&left, &right| (steps[left] - mean).abs().total_cmp(&(steps[right] - mean).abs()));
    // A fall that takes back most of what came before it is a swing.
    let keeps_its_gain = |&at: &usize| -steps[at] <= steps[..at].iter().sum::<f64>() / 2.0 && steps.len() >= 6;
    let Some(oddest) = oddest.filter(keeps_its_gain) else { return of_all };
    steps.remove(oddest);
    of_all.min(chance::of_walking(&steps) * (steps.len() + 1) as f64)
}

/// Whether a rise that proves nothing is still too marked to be called steady.
pub fn is_worth_watching(family: Family, curve: &Curve, since: usize) -> bool {
    let (values, rise, wander) = (&curve.values[since..], curve.rise_from(since), curve.wander_from(since));
    let is_orderly = values.is_sorted() || chance::of_order(values) * family.wandering <= super::DOUBT_CHANCE;
    is_orderly && rise >= DRIFT_SHARE * values[0] as f64 && rise >= 2.0 * wander
}

/// Whether a curve that falls at times stands higher in each quarter of its length, as a leak does under garbage.
pub fn climbs_through_falls(family: Family, curve: &Curve) -> bool {
    let length = curve.values.len();
    if length < 8 || curve.wander_from(0) == 0.0 {
        return false;
    }
    let quarter = |index: usize| &curve.values[index * length / 4..(index + 1) * length / 4];
    let means = [0, 1, 2, 3].map(|index| quarter(index).iter().map(|&value| value as f64).mean());
    let rise = means[3] - means[0];
    let least_rise = (curve.wander_from(0) + 3.0 * curve.error_from(0)).max(DRIFT_SHARE * means[0]);
    rise > least_rise && family.is_material(rise) && means.windows(2).all(|pair| pair[1] - pair[0] > rise / 15.0)
}
