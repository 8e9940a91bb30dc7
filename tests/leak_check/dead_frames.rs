//! What the hooks leave below the stack pointer, where a later frame could take it for a pointer of the program's.

use crate::Program;

/// Lazy binding would put the loader's frames over ours.
const BINDS_AT_START: &str = "-Wl,-z,now";

#[test]
fn no_call_leaves_the_address_of_a_block_in_its_dead_frames() {
    let outcome = Program::new("dead_frames.c", &[BINDS_AT_START]).check("", &[]).outcome.expect_success();
    assert_eq!(outcome.stdout, "done\n");
}

#[test]
fn an_unwritten_buffer_over_the_frames_of_an_allocation_hides_no_leak() {
    let program = Program::new("unwritten_buffer.cpp", &[BINDS_AT_START]);
    for case in ["by_malloc", "by_first_new", "by_later_new"] {
        let checked = program.check("prof_leak_error:true", &[case]);
        assert_eq!((checked.lost(), checked.outcome.status.code()), ((100, 1), Some(1)), "{case}");
    }
}
