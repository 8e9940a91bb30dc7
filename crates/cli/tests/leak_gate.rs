//! `heapprof run` as a gate, where some process has no verdict.

use heapprof_testkit::{Run, Scratch};

const ENDINGS: &str = "tests/programs/leak_check/endings.c";

/// Runs `command` as the child of a first process that has a clean verdict.
fn gate(scratch: &Scratch, conf: &str, command: &[&str]) -> heapprof_testkit::Outcome {
    scratch.heapprof(&["run", "--conf", conf, "./parent"]).args(command).run()
}

fn with_parent() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("crates/cli/tests/programs/parent.c", &[]);
    scratch.compile(ENDINGS, &[]);
    scratch.compile_as("turned_off", ENDINGS, &["-DTURNED_OFF"]);
    scratch
}

#[test]
fn a_descendant_without_a_verdict_is_named_and_fails_only_a_gate_that_requires_one() {
    let scratch = with_parent();
    scratch.compile_as("sanitized", ENDINGS, &["-fsanitize=leak"]);
    for (command, reason) in [
        (&["sh", "-c", "kill -9 $$"][..], "that takes a process that exits"),
        (&["./sanitized", "exit", "0", "0"], "sanitizer's allocator"),
        (&["./turned_off", "exit", "0", "9"], "detect_leaks=0"),
        (
            &["sh", "-c", "for table in heapprof.*/heapprof.$$.*; do rm $table; echo >$table; done; kill -9 $$"],
            "no profile that can be read",
        ),
    ] {
        for (conf, status) in [("prof_leak_error:true", 0), ("require_verdict:true,persist:false", 1)] {
            let outcome = gate(&scratch, conf, command).expect_stderr("no verdict: 1 of ").expect_stderr(reason);
            assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
        }
    }
}

#[test]
fn a_run_in_which_every_process_is_clean_passes_and_an_empty_block_is_a_loss() {
    let scratch = with_parent();
    let clean = gate(&scratch, "require_verdict:true", &["./endings", "exit", "0", "0"]).expect_success();
    assert!(!clean.stderr.contains("verdict"), "{clean:?}");
    assert_eq!(
        gate(&scratch, "prof_leak_error:true", &["./parent"]).expect_stderr("lost 0 bytes").status.code(),
        Some(1)
    );
}

#[test]
fn a_program_that_turns_the_check_off_keeps_its_status_unless_a_verdict_is_required() {
    let scratch = with_parent();
    for (conf, status) in [("prof_leak_error:true", 0), ("require_verdict:true", 1)] {
        let mut run = scratch.heapprof(&["run", "--conf", conf, "./turned_off", "exit", "0", "9"]);
        let outcome = run.run().expect_stderr("no verdict");
        assert_eq!(outcome.status.code(), Some(status));
    }
}
