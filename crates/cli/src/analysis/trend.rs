//! Tells a leak from a cache that has filled or a buffer that swings, by the shape of a series of values.

/// For a series to be growing, the later value must be the larger in this fraction of the pairs of values that differ.
const RISING_PAIRS: f64 = 0.875;

/// A series has filled once its distance from its highest value is within this fraction of its range.
const FULL_WITHIN: f64 = 0.02;

/// A series that has filled counts as growing again only over this many values. Fewer rise by chance too often.
const MIN_VALUES_AFTER_FILLING: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    /// The series rises throughout, from the value at this index on.
    Growing { since: usize },
    /// The series rose, and then stopped.
    Levelled,
    /// The series rises and falls.
    Swinging,
    /// The series never rises.
    Flat,
}

impl Trend {
    pub fn of(values: &[i64]) -> Self {
        let values: Vec<_> = values.iter().map(|&value| value as f64).collect();
        if values.windows(2).all(|pair| pair[1] <= pair[0]) {
            return Self::Flat;
        }
        match filled_at(&values) {
            // A leak may share its stack with a cache, or follow a start-up burst that dwarfs it.
            Some(full) if values.len() - full >= MIN_VALUES_AFTER_FILLING && keeps_rising(&values[full..]) => {
                Self::Growing { since: full }
            }
            Some(_) => Self::Levelled,
            None if keeps_rising(&values) => Self::Growing { since: 0 },
            None => Self::Swinging,
        }
    }

    pub fn is_growing(self) -> bool {
        matches!(self, Self::Growing { .. })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Growing { .. } => "growing",
            Self::Levelled => "levelled off",
            Self::Swinging => "swinging",
            Self::Flat => "flat",
        }
    }
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::MIN, f64::max)
}

fn keeps_rising(values: &[f64]) -> bool {
    let (first, last) = (values[0], values[values.len() - 1]);
    if last <= first || last - first < (highest(values) - first) / 2.0 || filled_at(values).is_some() {
        return false;
    }
    let (mut rising, mut differing) = (0, 0);
    for (index, earlier) in values.iter().enumerate() {
        for later in &values[index + 1..] {
            rising += usize::from(later > earlier);
            differing += usize::from(later != earlier);
        }
    }
    rising as f64 >= RISING_PAIRS * differing as f64
}

/// The index at which the series reached its level, if it has stayed there for longer than its earlier pauses can explain.
///
/// Sampling makes a slow leak rise in stairs, and so does a vector that doubles: a pause alone proves nothing.
fn filled_at(values: &[f64]) -> Option<usize> {
    let range = highest(values) - values[0];
    let full = values.iter().position(|&value| value - values[0] >= range * (1.0 - FULL_WITHIN))?;
    if full == 0 || values[full..].iter().any(|&value| value - values[0] < range * 0.75) {
        return None;
    }
    let new_highs: Vec<_> = (1..=full).filter(|&at| values[at] > highest(&values[..at])).collect();
    let rest = values.len() - 1 - full;
    let has_stopped = match new_highs.windows(2).map(|pair| pair[1] - pair[0]).max() {
        Some(longest_pause) => rest >= (2 * longest_pause).max(values.len() / 8),
        // One step is no trend, unless there was room for no more.
        None => values.len() > 2,
    };
    has_stopped.then_some(full)
}

#[cfg(test)]
mod tests {
    use super::Trend;

    #[test]
    fn leaks_grow_even_in_stairs_or_with_noise() {
        for values in [
            &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12][..],
            &[0, 0, 0, 5, 5, 5, 5, 10, 10, 10, 10, 10],
            &[1, 2, 4, 4, 8, 8, 8, 8, 16, 16, 16, 16],
            &[10, 14, 12, 18, 17, 22, 25, 23, 29, 28, 34, 33],
            &[0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4],
            &[1, 2],
        ] {
            assert_eq!(Trend::of(values), Trend::Growing { since: 0 }, "{values:?}");
        }
        assert!(Trend::of(&Vec::from_iter(0..128)).is_growing());
    }

    #[test]
    fn a_leak_is_seen_behind_a_cache_on_the_same_stack() {
        let values = [0, 45_000, 90_000, 90_100, 90_200, 90_300, 90_400, 90_500];
        assert_eq!(Trend::of(&values), Trend::Growing { since: 2 });
    }

    #[test]
    fn caches_level_off() {
        for values in [
            &[30, 60, 90, 90, 90, 90, 90, 90, 90, 90, 90, 90][..],
            &[9, 18, 27, 36, 45, 54, 63, 72, 81, 90, 90, 90],
            &[0, 0, 0, 0, 0, 0, 0, 0, 0, 90, 90, 90],
            &[300, 600, 900, 897, 903, 899, 901, 896, 904, 900, 898, 905],
            &[0, 393, 632, 777, 865, 918, 950, 970, 982, 989, 993, 996],
        ] {
            assert_eq!(Trend::of(values), Trend::Levelled, "{values:?}");
        }
    }

    #[test]
    fn buffers_swing_even_when_they_end_high() {
        for values in [
            &[20, 60, 20, 60, 20, 60, 20, 60, 20, 60, 20, 60][..],
            &[20, 28, 36, 44, 52, 60, 20, 28, 36, 44, 52, 60],
            &[20, 20, 20, 60, 60, 60, 20, 20, 20, 60, 60, 60],
            &[20, 30, 40, 50, 60, 50, 40, 30, 20, 30, 40, 50],
            &[0, 23, 41, 27, 38, 52, 31, 47, 35, 58, 44, 60],
        ] {
            assert_eq!(Trend::of(values), Trend::Swinging, "{values:?}");
        }
    }
}
