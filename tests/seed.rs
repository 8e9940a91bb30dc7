//! The `seed` setting makes the samples of a program with one thread repeatable.

use std::collections::BTreeMap;

use heapprof_format::types;
use heapprof_testkit::{Run, Scratch, read_profile};

/// The estimated bytes at each depth of the stack. About 1,200 samples are spread over 50 depths.
fn estimates(conf: &str) -> BTreeMap<usize, i64> {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/many_stacks.c", &[]);
    scratch.profiled(program, &format!("lg_prof_sample:14,{conf}")).run().expect_success();
    let profile = read_profile(&scratch.file(".pb.gz"));
    let bytes = profile.column(types::ALLOC_SPACE).unwrap();
    let by_depth: BTreeMap<_, _> =
        profile.samples.iter().map(|sample| (sample.stack.len(), sample.values[bytes])).collect();
    assert_eq!(by_depth.len(), 50);
    by_depth
}

#[test]
fn the_same_seed_gives_the_same_samples() {
    for conf in ["seed:0", "seed:1056"] {
        assert_eq!(estimates(conf), estimates(conf), "{conf}");
    }
}

#[test]
fn another_seed_gives_other_samples() {
    assert_ne!(estimates("seed:1"), estimates("seed:2"));
}

#[test]
fn without_a_seed_each_run_gets_other_samples() {
    let unseeded = estimates("");
    assert_ne!(unseeded, estimates(""));
    assert_ne!(unseeded, estimates("seed:0"));
}
