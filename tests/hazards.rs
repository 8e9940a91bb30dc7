//! The promise to the host: each program in `tests/programs/` behaves under the library as it does without it.

use heapprof_testkit::hazards;

/// Set HAZARD to part of a name to run only those programs.
fn is_wanted(name: &str) -> bool {
    name.contains(&std::env::var("HAZARD").unwrap_or_default())
}

#[test]
fn no_program_is_harmed_or_miscounted() {
    hazards::check_all("", is_wanted);
}
