//! A gate that could not check says so, and with `require_verdict` fails.

use std::process::Command;

use heapprof_testkit::{Run, Scratch, repository, require};

use crate::Program;

/// `command` makes the command for a PROFILE_CONF.
#[track_caller]
fn expect_no_verdict(command: impl Fn(&str) -> Command, reason: &str) {
    for (setting, status) in [("prof_leak_error:true", 0), ("require_verdict:true", 1)] {
        let outcome = command(setting).run();
        let lines: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("no verdict: ")).collect();
        assert!(matches!(lines[..], [line] if line.contains(reason)), "{reason}: {outcome:?}");
        assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
    }
}

impl Program {
    #[track_caller]
    fn expect_no_verdict(&self, conf: &str, arguments: &[&str], reason: &str) {
        let command = |setting: &str| {
            let mut command = self.scratch.profiled(&self.path, &format!("{setting},{conf}"));
            command.args(arguments);
            command
        };
        expect_no_verdict(command, reason);
    }
}

#[test]
fn a_whole_check_passes_in_silence_and_other_statuses_stay() {
    let program = Program::new("endings.c", &[]);
    let clean = program.check("require_verdict:true", &["exit", "0", "0"]).outcome.expect_success();
    assert!(!clean.stderr.contains("verdict"), "{clean:?}");
    assert_eq!(program.check("require_verdict:true", &["exit", "0", "9"]).outcome.status.code(), Some(1));
    assert_eq!(program.check("require_verdict:true,prof:false", &["exit", "3", "0"]).outcome.status.code(), Some(3));
}

#[test]
fn a_check_that_saw_part_of_the_heap_or_did_not_run_has_no_verdict_on_each_way_out() {
    let program = Program::new("endings.c", &[]);
    for way in ["return", "exit", "_exit", "quick_exit"] {
        program.expect_no_verdict("scope:explicit", &[way, "0", "9"], "not every block was recorded");
        program.expect_no_verdict(
            "prof_active:false,prof_leak:false",
            &[way, "0", "9"],
            "not every block was recorded",
        );
        program.expect_no_verdict("prof:false", &[way, "0", "9"], "prof:false");
    }
    Program::new("annotations.c", &[]).expect_no_verdict("", &["turned_off"], "__lsan_is_turned_off");
}

#[test]
fn an_obstacle_leaves_no_verdict_whether_or_not_something_seems_lost() {
    Program::new("shapes.c", &[]).expect_no_verdict("", &["at_the_limit"], "not enough memory");
    let program = Program::new("address_space.c", &[]);
    program.expect_no_verdict("", &["pages_protected_for_good", "files"], "made pages unreadable");
    program.expect_no_verdict("", &["direct_call"], "calls glibc's allocator directly");
}

#[test]
fn a_report_that_runs_out_of_memory_and_dropped_samples_leave_no_verdict() {
    let program = Program::new("address_space.c", &[]);
    program.expect_no_verdict("", &["no_memory_at_exit"], "");
    program.expect_no_verdict("", &["no_memory_for_a_while"], "could not be recorded");
}

#[test]
fn another_allocator_leaves_no_verdict() {
    require!("libjemalloc-dev");
    let program = Program::new("endings.c", &["-Wl,--no-as-needed", "-ljemalloc"]);
    program.expect_no_verdict("", &["exit", "0", "0"], "only glibc's malloc");
}

/// ThreadSanitizer reserves tens of TiB, and the limit ends a check that looks at all of that.
#[test]
fn a_sanitizers_allocator_leaves_no_verdict_and_takes_no_time() {
    require!("clang", "libclang-rt-dev");
    let (scratch, source) = (Scratch::new(), repository("tests/programs/leak_check/endings.c"));
    for (compiler, sanitizer) in [("clang", "-fsanitize=thread"), ("gcc", "-fsanitize=leak")] {
        scratch.command(compiler).args(["-w", "-pthread", sanitizer]).arg(&source).run().expect_success();
        let command = |conf: &str| {
            let mut command = scratch.profiled("prlimit", conf);
            command.args(["--cpu=5", "./a.out", "exit", "0", "0"]);
            command
        };
        expect_no_verdict(command, "sanitizer's allocator");
    }
}
