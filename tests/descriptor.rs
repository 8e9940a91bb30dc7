//! `descriptor:false`: the program finds no descriptor of ours, and the command can still read it.

use heapprof_testkit::{Run, Scratch, read_profile, total_under};

#[test]
fn a_program_that_lowers_its_limit_finds_nothing_open() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/lowered_descriptor_limit.c", &[]);
    let listed = |conf| scratch.profiled(&program, conf).run().expect_success().stdout;
    assert_eq!(listed(""), "29 is open\n");
    assert_eq!(listed("descriptor:false"), "");
    assert_eq!(listed("descriptor:false,persist:true"), "");
}

#[test]
fn the_command_reads_a_large_table_from_the_programs_memory() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/waits_with_many_stacks.c", &[]);
    let mut running = scratch.profiled(program, "descriptor:false,lg_prof_sample:0").start();
    running.wait_for_output("ready");
    scratch.heapprof(&["dump", &running.pid().to_string(), "-o", "live.pb.gz"]).run().expect_success();
    assert_eq!(total_under(&read_profile(&scratch.join("live.pb.gz")), "inuse_space", "branch"), 4096 * 100);
    running.finish().expect_success();
}
