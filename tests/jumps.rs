//! A hook that is left without returning. The thread is seen again at once, and what may have been missed is said.

use heapprof_format::types;
use heapprof_testkit::{Run, Scratch, held_under, read_profile, total_under};

const EXACT: &str = "lg_prof_sample:0";

/// Leaves the hooks at every `stride`th instruction, and expects every later block in the profile.
fn leave_at_every_instruction(way: &str, stride: i64, conf: &str) {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/jumps/every_instruction.cpp", &["-fnon-call-exceptions"]);
    let run = scratch.profiled(program, conf).args([way, &stride.to_string()]).run().expect_success();
    let rounds: i64 = run.stdout.trim().parse().unwrap();
    assert!(rounds * stride > 700, "three recorded calls take more instructions than {rounds} steps of {stride}");
    let profile = read_profile(&scratch.file(".f.pb.gz"));
    assert_eq!(held_under(&profile, "leak_here"), (1000 * rounds, rounds));
    run.expect_stderr("could not be recorded (dropped)");
}

#[test]
fn a_longjmp_at_any_instruction_loses_no_later_block() {
    leave_at_every_instruction("longjmp", 1, EXACT);
}

#[test]
fn a_longjmp_during_a_leak_check_loses_no_later_block() {
    leave_at_every_instruction("longjmp", 17, "leak_check:true");
}

#[test]
fn a_switch_of_context_loses_no_later_block() {
    leave_at_every_instruction("setcontext", 7, EXACT);
}

#[test]
fn an_exception_passes_through_and_loses_no_later_block() {
    leave_at_every_instruction("exception", 13, EXACT);
}

#[test]
fn a_thread_that_is_ended_leaves_no_lock_behind() {
    leave_at_every_instruction("cancellation", 11, EXACT);
}

#[test]
fn a_thread_that_jumps_out_and_then_ends_leaves_no_lock_behind() {
    leave_at_every_instruction("thread", 11, EXACT);
}

#[test]
fn listening_for_the_end_of_threads_leaves_key_zero_to_the_program() {
    let scratch = Scratch::new();
    scratch.profiled(scratch.compile("tests/programs/jumps/unmade_key.c", &[]), EXACT).run().expect_success();
}

#[test]
fn a_coroutine_that_is_preempted_in_a_hook_can_go_on() {
    leave_at_every_instruction("preemption", 5, EXACT);
}

#[test]
fn a_handler_that_allocates_in_the_middle_of_a_stub_does_not_stop_the_sampling() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/jumps/allocating_handler.c", &[]);
    for conf in [EXACT, "lg_prof_sample:19,seed:1"] {
        scratch.profiled(&program, conf).run().expect_success().expect_stderr("2147483648 bytes");
    }
}

#[test]
fn a_program_without_unwind_tables_is_not_taken_for_its_allocator() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/timeout_by_jump.c", &["-fno-asynchronous-unwind-tables"]);
    scratch.profiled(program, EXACT).run().expect_success();
    assert_eq!(held_under(&read_profile(&scratch.file(".f.pb.gz")), "leak_here").0, 2_000_000);
}

/// The program with an allocator in a library behind ours, and with one in the executable.
fn with_each_allocator(scratch: &Scratch) -> [std::path::PathBuf; 2] {
    let source = "tests/programs/jumps/leaving_allocator.cpp";
    let library = scratch.compile_as("liballocator.so", source, &["-DLIBRARY", "-shared", "-fPIC", "-fno-builtin"]);
    let linked = ["-DPROGRAM", "-rdynamic", "-fno-builtin", "-Wl,--no-as-needed", library.to_str().unwrap()];
    let own = ["-DPROGRAM", "-DLIBRARY", "-rdynamic", "-fno-builtin"];
    [scratch.compile_as("linked", source, &linked), scratch.compile_as("own", source, &own)]
}

#[test]
fn an_allocator_that_does_not_return_hides_no_later_block_and_counts_none_twice() {
    let scratch = Scratch::new();
    for program in with_each_allocator(&scratch) {
        for way in ["longjmp", "setcontext", "exception"] {
            let profile_of = |conf: &str| {
                scratch.profiled(&program, conf).arg(way).run().expect_success();
                let file = scratch.file(".f.pb.gz");
                let profile = read_profile(&file);
                scratch.files(".heap").into_iter().chain([file]).for_each(|file| std::fs::remove_file(file).unwrap());
                profile
            };
            let exact = profile_of(EXACT);
            assert_eq!(total_under(&exact, types::ALLOC_SPACE, "leak_here"), 20_000_000, "{program:?} {way}");
            assert_eq!(exact.coverage.dropped_samples, 200, "{program:?} {way}");
            // At this rate half of the calls stay in the stubs. The spread of the estimate is 7%.
            let sampled = total_under(&profile_of("lg_prof_sample:17,seed:1"), types::ALLOC_SPACE, "leak_here");
            assert!((15_000_000..25_000_000).contains(&sampled), "{program:?} {way}: {sampled}");
        }
    }
}

#[test]
fn a_jump_that_no_allocation_follows_is_still_reported() {
    let scratch = Scratch::new();
    for program in with_each_allocator(&scratch) {
        let run = scratch.profiled(program, EXACT).args(["longjmp", "and nothing else"]).run().expect_success();
        run.expect_stderr("200 samples could not be recorded");
    }
}
