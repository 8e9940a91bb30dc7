//! The sampler against floating-point models of the same formulas.

use heapprof_testkit::seeded;
use proptest::prelude::*;

use super::*;

const OBJECT: f64 = 65536.0;

fn chance(size: u64, rate: Rate) -> f64 {
    -(-((size + 1) as f64) / 2f64.powi(rate.0.into())).exp_m1()
}

/// The estimated bytes and objects of `sizes`, with the rate that `rate_at` gives for each.
fn estimate(seed: u64, sizes: impl Iterator<Item = u64>, rate_at: impl Fn(usize) -> Rate) -> (f64, f64) {
    let (gap, random) = (Gap::default(), Random::seeded(seed));
    let sampled = |(index, size)| gap.spend(size, &random, || rate_at(index)).map(|rate| Weight::of(size, rate));
    let add =
        |(bytes, objects), weight: Weight| (bytes + weight.bytes as f64, objects + weight.objects as f64 / OBJECT);
    sizes.enumerate().filter_map(sampled).fold((0.0, 0.0), add)
}

fn mean_and_spread(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_weight_is_one_over_the_chance(rate in 2..=Rate::WIDEST.0, bits in 0..46u32, noise: u64) {
        let (size, rate) = (noise & ((1 << bits) - 1), Rate(rate));
        let (weight, blocks) = (Weight::of(size, rate), 1.0 / chance(size, rate));
        prop_assert!((weight.objects as f64 / OBJECT / blocks - 1.0).abs() < 1e-5);
        prop_assert!((weight.bytes as f64 - size as f64 * blocks).abs() <= 0.51 + size as f64 * blocks * 1e-8);
    }

    #[test]
    fn a_gap_is_the_logarithm_of_a_uniform_number(rate in 2..=Rate::WIDEST.0, seed: u64) {
        let expected = -(Random::seeded(seed).next() as f64 / 2f64.powi(64)).ln() * 2f64.powi(rate.into());
        let gap = Random::seeded(seed).exponential(Rate(rate));
        prop_assert!((gap as f64 - expected).abs() <= 1.1 + expected * 1e-9, "{gap} for {expected}");
    }
}

#[test]
fn estimates_have_the_mean_and_spread_that_theory_gives() {
    const RUNS: u64 = 400;
    const BLOCKS: usize = 4000;
    let rate = Rate(10);
    for pattern in [&[8][..], &[0, 24], &[1023], &[1024], &[16, 100, 700, 5000]] {
        let sizes = || pattern.iter().copied().cycle().take(BLOCKS);
        let (bytes, objects): (Vec<_>, Vec<_>) = (0..RUNS).map(|seed| estimate(seed, sizes(), |_| rate)).unzip();
        let as_bytes: fn(u64) -> f64 = |size| size as f64;
        for (estimates, value) in [(bytes, as_bytes), (objects, |_| 1.0)] {
            let truth: f64 = sizes().map(value).sum();
            let variance: f64 = sizes().map(|size| value(size).powi(2) * (1.0 / chance(size, rate) - 1.0)).sum();
            let (mean, spread) = mean_and_spread(&estimates);
            assert!((mean - truth).abs() < 4.0 * (variance / RUNS as f64).sqrt(), "{pattern:?}: {mean} for {truth}");
            assert!((spread / variance.sqrt() - 1.0).abs() < 0.15, "{pattern:?}: spread {spread}");
        }
    }
}

#[test]
fn changing_the_rate_during_a_run_adds_no_bias() {
    let rate_at = |index| [Rate::EXACT, Rate(12), Rate(8)][index / 1000];
    let bytes: Vec<_> = (0..400).map(|seed| estimate(seed, std::iter::repeat_n(100, 3000), rate_at).0).collect();
    let (mean, spread) = mean_and_spread(&bytes);
    assert!((mean - 300_000.0).abs() < 4.0 * spread / 20.0, "{mean} with a spread of {spread}");
}
