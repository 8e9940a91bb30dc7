//! Writing gperftools' binary CPU format, in 64-bit little-endian words.

use rustc_hash::FxHashMap;

use super::addresses::Addresses;
use crate::{Profile, types};

/// Stands for an innermost frame that has no address. google-pprof would give a low one the name of some symbol.
const NO_ADDRESS: u64 = 0x7fff_ffff_ffff;

/// The bytes of a CPUPROFILE file. It has no room for names or threads.
pub fn cpu_binary(profile: &Profile) -> Vec<u8> {
    let addresses = Addresses::of(profile);
    let column = profile.column(types::SAMPLES);
    let mut counts = FxHashMap::<Vec<u64>, u64>::default();
    for sample in &profile.samples {
        let mut stack: Vec<_> = sample.stack.iter().filter_map(|&id| addresses.return_address(id)).collect();
        match sample.stack.first() {
            // Readers take the first for the interrupted instruction, and only the others for return addresses.
            Some(&innermost) if profile[innermost].address != 0 => stack[0] = stack[0].wrapping_sub(1),
            _ => stack.insert(0, NO_ADDRESS),
        }
        let count = counts.entry(stack).or_default();
        *count = count.saturating_add(column.map_or(0, |column| sample.values[column].max(0) as u64));
    }
    let mut counts: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 0).collect();
    counts.sort_unstable();

    let microseconds = profile.period.as_ref().map_or(0, |&(_, nanoseconds)| (nanoseconds.max(0) as u64 + 500) / 1000);
    // The header is a zero, the number of words that follow, the version, the period and padding.
    let mut words = vec![0, 3, 0, microseconds, 0];
    for (stack, count) in counts {
        words.extend([count, stack.len() as u64].into_iter().chain(stack));
    }
    // A stack of one null address, without samples, marks the end.
    words.extend([0, 1, 0]);
    let mut mappings = String::new();
    addresses.push_mappings(&mut mappings);
    words.into_iter().flat_map(u64::to_le_bytes).chain(mappings.into_bytes()).collect()
}
