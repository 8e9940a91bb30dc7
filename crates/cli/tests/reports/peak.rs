//! A program that frees everything gets its peak, while scripts keep their answer.

use heapprof_testkit::{Run, Scratch};

use crate::{succeeds, top};

const NOTHING_LEFT: &str = "<heapprof>: Leak summary: 0 bytes, 0 objects, 0 contexts\n";
const PEAK: &str =
    "its peak was 3000000 bytes\n<heapprof>:   3000000 bytes at the peak\n<heapprof>:       load at tidy.c:9\n";

fn with_program() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/own_code/tidy.c", &[]);
    scratch
}

#[test]
fn the_summary_says_that_nothing_is_left_and_shows_the_peak() {
    let scratch = with_program();
    let exited = scratch.profiled("./tidy", "lg_prof_sample:0").run().expect_success();
    assert!(exited.stderr.starts_with(NOTHING_LEFT), "{exited:?}");
    exited.expect_stderr("Nothing was left when tidy").expect_stderr(PEAK).expect_stderr("for more on the peak");
    let killed = scratch.heapprof(&["run", "--conf", "lg_prof_sample:0", "--", "./tidy", "kill"]).run();
    killed.expect_stderr(NOTHING_LEFT).expect_stderr(PEAK);
    let sampled = scratch.profiled("./tidy", "lg_prof_sample:16,seed:1").run().expect_stderr("Leak summary: ~0 bytes");
    sampled.expect_stderr("No sampled block was left").expect_stderr("load at tidy.c:9");
}

#[test]
fn people_get_the_peak_and_programs_their_zero() {
    let scratch = with_program();
    scratch.profiled("./tidy", "lg_prof_sample:0").run().expect_success();
    let note = "Nothing is in use, so this shows the peak";
    succeeds(&scratch, &["top", "."]).expect_stdout("peak_space: 2.9 MiB").expect_stdout("load").expect_stderr(note);
    succeeds(&scratch, &["list", "load", "."]).expect_stdout("malloc(3000000)");
    succeeds(&scratch, &["report", ".", "-o", "-"]).expect_stdout(note);
    succeeds(&scratch, &["top", ".", "--type", "inuse_space"]).expect_stdout("inuse_space: 0 B");

    let table = top(&scratch, &["."]);
    assert_eq!((table.json["type"].as_str(), table.total(), table.stderr.as_str()), (Some("inuse_space"), 0, ""));
    assert_eq!(succeeds(&scratch, &["flame", ".", "-o", "-"]).stdout, "");
}

#[test]
fn a_heap_that_was_recorded_in_part_is_not_said_to_be_empty() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/own_code/paused.c", &[]);
    let outcome = scratch.profiled(program, "lg_prof_sample:0").run().expect_success();
    outcome.expect_stderr("No sampled block was left").expect_stderr("Only part of the heap was recorded");
    succeeds(&scratch, &["top", "."]).expect_stderr("No sampled block is in use");
}

#[test]
fn the_blocks_of_the_runtime_in_a_table_do_not_hide_the_peak() {
    let scratch = with_program();
    scratch.profiled("./tidy", "lg_prof_sample:0,persist:true").arg("kill").run();
    assert!(top(&scratch, &["."]).total() > 0);
    succeeds(&scratch, &["top", "."]).expect_stdout("peak_space: ").expect_stderr("but the runtime's own blocks");
}

#[test]
fn a_small_leak_and_a_clean_verdict_are_not_replaced_by_the_peak() {
    let scratch = with_program();
    let checked = scratch.profiled("./tidy", "leak_check:true").run().expect_success();
    assert!(!checked.stderr.contains("peak"), "{checked:?}");
    succeeds(&scratch, &["top", "."]).expect_stdout("lost_space: 0 B");

    let scratch = Scratch::new();
    scratch.profiled(scratch.compile("tests/programs/core/shapes.c", &[]), "").arg("peak").run().expect_success();
    succeeds(&scratch, &["top", "."]).expect_stdout("inuse_space: 2.0 KiB");
}
