//! How likely a rise is to come about by chance, under each of the ways in which a steady program's figures move.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::function::factorial::ln_factorial;
use statrs::statistics::Statistics;

/// The chance that noise of this variance makes a rise as large.
pub fn of_noise(rise: f64, variance: f64) -> f64 {
    if rise <= 0.0 { 1.0 } else { Normal::standard().sf(rise / variance.sqrt()) }
}

/// How many standard deviations a rise needs for its chance to be this small.
pub fn deviations_for(chance: f64) -> f64 {
    -Normal::standard().inverse_cdf(chance.clamp(f64::MIN_POSITIVE, 0.5))
}

/// The chance that a random walk takes steps that rise as regularly, by Student's t-test. Fewer than three tell nothing.
pub fn of_walking(steps: &[f64]) -> f64 {
    let (count, mean) = (steps.len() as f64, steps.mean());
    match StudentsT::new(0.0, 1.0, count - 1.0) {
        Ok(distribution) if steps.len() >= 3 && mean > 0.0 => distribution.sf(mean / steps.std_dev() * count.sqrt()),
        _ => 1.0,
    }
}

/// The chance that the same values, in a random order, are as nearly sorted, by the Mann-Kendall test.
pub fn of_order(values: &[i64]) -> f64 {
    if values.is_sorted() {
        let ln_orders_of_ties: f64 = values.chunk_by(i64::eq).map(|ties| ln_factorial(ties.len() as u64)).sum();
        return (ln_orders_of_ties - ln_factorial(values.len() as u64)).exp();
    }
    let surplus_after = |at: usize| values[at..].iter().map(|later| later.cmp(&values[at]) as i64).sum::<i64>();
    let (surplus, count) = ((0..values.len()).map(surplus_after).sum::<i64>(), values.len() as f64);
    of_noise(surplus as f64, count * (count - 1.0) * (2.0 * count + 5.0) / 18.0)
}
