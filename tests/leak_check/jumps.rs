//! Signal handlers that jump out of the leak check's own slow paths.

use heapprof_format::types;

use crate::Program;

#[test]
fn a_jump_out_of_ignoring_a_block_hides_no_later_loss_and_drops_no_later_annotation() {
    let checked = Program::new("jumps.c", &[]).check("", &["ignoring"]);
    assert_eq!(checked.lost(), (7, 1), "{:?}", checked.outcome);
    assert_eq!(checked.amount(types::REACHABLE_SPACE, types::REACHABLE_OBJECTS), (130, 2));
}

#[test]
fn a_jump_out_of_registering_a_region_leaves_the_check_exact() {
    Program::new("jumps.c", &[]).check("", &["registering"]).expect_exactly((7, 1));
}

#[test]
fn a_jump_out_of_an_allocation_drops_no_later_block_when_there_are_suppressions() {
    let program = Program::new("jumps.c", &[]);
    std::fs::write(program.scratch.join("known"), "leak:nothing\n").unwrap();
    let checked = program.check("suppressions:known", &["allocating"]);
    assert_eq!(checked.lost(), (7, 1), "{:?}", checked.outcome);
    assert_eq!(checked.amount(types::REACHABLE_SPACE, types::REACHABLE_OBJECTS), (1000 << 20, 1000));
}
