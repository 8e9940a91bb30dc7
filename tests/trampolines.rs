//! The code that is written in front of an allocator that the program carries.

use heapprof_testkit::{Run, Scratch, held_under, read_profile, require};

/// jemalloc's `malloc` begins with a branch, and its `calloc` and `realloc` with pushes, so their trampolines differ.
#[test]
fn a_handler_that_allocates_in_the_middle_of_a_trampoline_is_counted_and_does_not_stop_the_sampling() {
    require!("libjemalloc-dev");
    let scratch = Scratch::new();
    let flags = ["-fno-builtin", "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a", "-lm"];
    let program = scratch.compile("tests/programs/jumps/stepped_trampoline.c", &flags);
    for function in ["malloc", "calloc", "realloc"] {
        for conf in ["lg_prof_sample:0", "lg_prof_sample:19,seed:1"] {
            scratch.profiled(&program, &format!("{conf},format:pprof")).arg(function).run().expect_success();
            let file = scratch.file(".f.pb.gz");
            let held = ["leak_in_handler", "leak_afterwards"].map(|site| held_under(&read_profile(&file), site));
            assert_eq!(held, [(24 * (64 << 20), 24); 2], "{function}, {conf}");
            std::fs::remove_file(file).unwrap();
        }
    }
}
