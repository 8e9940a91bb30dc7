//! Many threads, with fork, dlopen and signals mixed in. STRESS_SECONDS=60 gives the long form.

use heapprof_format::types::{ALLOC_OBJECTS, ALLOC_SPACE, INUSE_OBJECTS, INUSE_SPACE};
use heapprof_testkit::{Run, Scratch, read_profile, total_under};

#[test]
fn totals_under_stress_equal_the_programs_own_count() {
    let scratch = Scratch::new();
    scratch.compile_as("plugin.so", "tests/programs/core/stress.c", &["-DPLUGIN", "-shared", "-fPIC"]);
    let mut command =
        scratch.profiled(scratch.compile("tests/programs/core/stress.c", &[]), "lg_prof_sample:0,format:pprof");
    let running = command.args(["1056", "20000"]).args(std::env::var("STRESS_SECONDS")).start();
    let file = scratch.join(format!("heapprof.{}.0.f.pb.gz", running.pid()));
    let outcome = running.finish().expect_success();

    let profile = read_profile(&file);
    let totals = [ALLOC_OBJECTS, ALLOC_SPACE, INUSE_OBJECTS, INUSE_SPACE];
    let totals = totals.map(|sample_type| total_under(&profile, sample_type, "counted").to_string()).join(" ");
    println!("{totals}, and {} children", scratch.files(".pb.gz").len() - 1);
    assert_eq!((&*totals, profile.coverage.dropped_samples), (outcome.stdout.trim(), 0));
    assert!(scratch.files(".pb.gz").len() > 50);
}
