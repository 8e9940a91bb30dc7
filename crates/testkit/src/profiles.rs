//! Looking into the profiles that a test's program wrote.

use std::path::Path;

use heapprof_format::{Profile, Sample, types};

/// The first profile in a file of any known format.
#[track_caller]
pub fn read_profile(path: &Path) -> Profile {
    let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    heapprof_format::read::read(&bytes).unwrap_or_else(|error| panic!("{}: {error}", path.display())).profiles.remove(0)
}

/// The names on a sample's stack, innermost first. A frame without one gives its place.
pub fn function_names(profile: &Profile, sample: &Sample) -> Vec<String> {
    let names = |&location: &heapprof_format::LocationId| {
        let named = profile[location].lines.iter().map(|line| profile[line.function].name.clone());
        named.chain(profile[location].lines.is_empty().then(|| profile.place_of(location))).collect::<Vec<_>>()
    };
    sample.stack.iter().flat_map(names).collect()
}

/// The sum of one sample type over the stacks that pass through `function`.
#[track_caller]
pub fn total_under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    let column = profile.column(sample_type).unwrap_or_else(|| panic!("the profile has no {sample_type}"));
    let passes = |sample: &&Sample| function_names(profile, sample).iter().any(|name| name == function);
    profile.samples.iter().filter(passes).map(|sample| sample.values[column]).sum()
}

/// The bytes and the objects in use under `function`.
pub fn held_under(profile: &Profile, function: &str) -> (i64, i64) {
    (total_under(profile, types::INUSE_SPACE, function), total_under(profile, types::INUSE_OBJECTS, function))
}
