//! The promise to the host: each program in `tests/programs/` behaves under the library as it does without it.

use heapprof_testkit::{Run, Scratch, hazards, library};

/// Set HAZARD to part of a name to run only those programs.
fn is_wanted(name: &str) -> bool {
    name.contains(&std::env::var("HAZARD").unwrap_or_default())
}

#[test]
fn no_program_is_harmed_or_miscounted() {
    hazards::check_all("", is_wanted);
}

#[test]
fn an_ordinary_exit_survives_an_unseen_sandbox_that_forbids_timers() {
    let scratch = Scratch::new();
    let mut launcher = scratch.command(scratch.compile("tests/programs/launchers/forbid_timers.c", &[]));
    launcher.arg("env").arg(format!("LD_PRELOAD={}", library().display())).arg("true");
    launcher.run().expect_success().expect_stderr("Leak summary");
}
