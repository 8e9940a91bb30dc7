//! Finds where a rise has come to an end.

use statrs::statistics::Statistics;

use crate::analysis::growth::curve::Curve;

/// The dump before the one step that is nearly all of the rise from `start` on, if there is such a step among others.
pub fn dominant_step(curve: &Curve, start: usize) -> Option<usize> {
    let (steps, rise) = (curve.steps_from(start), curve.rise_from(start));
    let largest = (0..steps.len()).max_by(|&left, &right| steps[left].total_cmp(&steps[right]))?;
    (steps.len() > 1 && rise > 0.0 && steps[largest] > 0.8 * rise).then_some(start + largest)
}

/// The dump at which the rise from `start` on ended: after it, the rate is below `rate_share` of what it was.
pub fn knee(curve: &Curve, start: usize, rate_share: f64) -> Option<usize> {
    if curve.rise_from(start) <= 0.0 {
        return None;
    }
    // A wait before the rise began is no pause in it.
    let has_not_begun = |&at: &usize| curve.rise_from(at) >= 0.99 * curve.rise_from(start);
    let start = (start..curve.end()).take_while(has_not_begun).last()?;
    let (steps, rise) = (curve.steps_from(start), curve.rise_from(start));

    // The knee is where the curve stands highest above the straight line between its ends.
    let height = |before: usize| rise - curve.rise_from(start + before) - rise * before as f64 / steps.len() as f64;
    let before = (1..steps.len()).max_by(|&left, &right| height(left).total_cmp(&height(right)))?;
    let (knee, after) = (start + before, steps.len() - before);
    let (expected, observed) = (steps[..before].mean() * after as f64, curve.rise_from(knee));
    if observed >= (rate_share * expected).min(rise / 2.0) || after < (steps.len() / 8).max(2).min(before) {
        return None;
    }
    // A vector that doubles pauses twice as long each time. Where sampling made the stairs, its noise is the measure.
    let are_stairs_real = curve.error_from(start) < rise / 10.0;
    if are_stairs_real && after < 2 * longest_pause(&steps[..before]) {
        return None;
    }
    let of_noise = f64::from(curve.noise[start].least) * expected / rise + curve.error_from(knee).powi(2);
    let of_steps = steps[..before].population_variance() * after as f64 * steps.len() as f64 / before as f64;
    // Uneven load can explain a slow stretch, but not a dead one.
    let variance = if observed.abs() < expected / 50.0 { of_noise } else { of_noise.max(of_steps) };
    (after >= before || expected - observed > 2.5 * variance.sqrt()).then_some(knee)
}

/// The most dumps from one large step up to the next.
fn longest_pause(steps: &[f64]) -> usize {
    let mean = steps.mean();
    let large = Vec::from_iter((0..steps.len()).filter(|&at| steps[at] >= mean / 2.0));
    large.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
}
