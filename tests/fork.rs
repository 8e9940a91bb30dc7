//! What a fork child keeps of its parent's profile: nothing that it does not need.

use heapprof_testkit::{Run, Scratch};

fn kibibytes(mode: &str, conf: &str) -> i64 {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/fork_memory.c", &[]);
    let conf = format!("prof_final:false,prof_leak:false,{conf}");
    scratch.profiled(program, &conf).arg(mode).run().expect_success().stdout.trim().parse().unwrap()
}

#[test]
fn a_chain_of_forks_does_not_pile_up_its_ancestors_sessions() {
    // One session is over 40 KiB, so a hundred would be over 4 MiB.
    for conf in ["", "cpu:true", "leak_check:true"] {
        let growth = kibibytes("chain", conf);
        assert!(growth < 400, "{growth} KiB more after 100 generations with {conf}");
    }
}

#[test]
fn a_worker_goes_on_sharing_the_filter_with_its_parent() {
    // The filter alone is 1,024 KiB.
    let private = kibibytes("worker", "seed:1");
    assert!(private < 1024, "the worker has {private} KiB of its own");
}
