//! Programs that give up rights before or during their leak check.

use crate::Program;

#[test]
fn an_early_check_without_a_verdict_leaves_the_verdict_to_the_check_at_exit() {
    let checked = Program::new("confined.c", &[]).check("prof_leak_error:true", &["early_without_ptrace"]);
    checked.expect_exactly((7, 1));
    let outcome = checked.outcome.expect_stderr("has no verdict: thread").expect_stderr("checked at exit");
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), "went on\n"));
}

#[test]
fn protected_pages_are_read_after_a_change_of_user_and_keep_their_protection() {
    let checked = Program::new("confined.c", &[]).check("prof_leak_error:true", &["protections_stay"]);
    checked.expect_exactly((7, 1));
    let outcome = checked.outcome;
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), "0 ---p r--p ---p -w-p --xp "));
    assert!(!outcome.stderr.contains("no verdict"), "{outcome:?}");
}

#[test]
fn another_threads_change_of_user_waits_for_the_report() {
    let checked = Program::new("confined.c", &[]).check("", &["user_changes_at_exit"]);
    checked.expect_exactly((7, 1));
    assert_eq!(checked.outcome.stdout, "waiting\nchanged\n");
}

#[test]
fn a_check_on_request_keeps_the_programs_leave_for_any_tracer() {
    let outcome = Program::new("confined.c", &[]).check("", &["any_tracer"]).outcome.expect_success();
    assert_eq!(outcome.stdout, "1 0 1");
}
