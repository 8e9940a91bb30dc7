//! Memory that is vast, protected, or laid out as glibc seldom does it.

use heapprof_format::types;
use heapprof_testkit::Run;

use crate::{Amount, Checked, Program, total};

impl Checked {
    #[track_caller]
    pub fn expect_exactly(&self, lost: Amount) {
        assert_eq!((self.lost(), self.profiles[0].coverage.warnings()), (lost, vec![]), "{:?}", self.outcome);
    }
}

/// Asking about every page of these 80 TiB takes over a minute of CPU time, and the limit ends a check that does.
#[test]
fn the_work_at_exit_does_not_grow_with_the_address_space() {
    let program = Program::new("address_space.c", &[]);
    for taken_away in ["nothing", "ioctl", "files"] {
        let mut limited = program.scratch.profiled("prlimit", "leak_check:true");
        let checked = program.finish(limited.arg("--cpu=10").arg(&program.path).args(["sparse", taken_away]).run());
        checked.expect_exactly((7, 1));
        assert_eq!(checked.amount(types::REACHABLE_SPACE, types::REACHABLE_OBJECTS), (3040, 304));
    }
}

#[test]
fn pages_that_the_program_protected_are_read_too() {
    let program = Program::new("address_space.c", &[]);
    for case in ["protected_pages", "protected_header"] {
        program.check("", &[case]).expect_exactly((7, 1));
        program.check("", &[case, "process_vm_readv"]).expect_exactly((7, 1));
        program.check("", &[case, "files"]).expect_exactly((7, 1));
    }
}

#[test]
fn protected_pages_that_cannot_be_read_give_no_verdict_rather_than_a_false_one() {
    let checked =
        Program::new("address_space.c", &[]).check("prof_leak_error:true", &["pages_protected_for_good", "files"]);
    assert_eq!(total(&checked.profiles[0], types::LOST_SPACE), None);
    checked.outcome.expect_success().expect_stderr("the program has made pages unreadable");
}

#[test]
fn the_answer_is_exact_wherever_glibc_keeps_its_arenas() {
    let program = Program::new("address_space.c", &[]);
    for tunable in ["hugetlb=0", "hugetlb=1", "hugetlb=2"] {
        let mut command = program.scratch.profiled(&program.path, "leak_check:true");
        command.env("GLIBC_TUNABLES", format!("glibc.malloc.{tunable}"));
        program.finish(command.arg("arenas").run()).expect_exactly((200, 2));
    }
    program.check("", &["blocked_break"]).expect_exactly((207, 3));
}

#[test]
fn a_mapped_chunk_of_glibc_2_43_is_known_and_an_unknown_one_gives_the_true_reason() {
    let program = Program::new("address_space.c", &[]);
    program.check("", &["newer_mapped_chunk"]).expect_exactly((7, 1));
    let outcome = program.check("", &["unknown_mapped_chunk"]).outcome;
    outcome.expect_stderr("Leak summary: >= 7 bytes").expect_stderr("glibc's heap is not laid out as expected");
}

#[test]
fn an_empty_array_is_held_by_the_address_just_past_it() {
    Program::new("empty_array.cpp", &[]).check("", &[]).expect_exactly((24, 2));
}
