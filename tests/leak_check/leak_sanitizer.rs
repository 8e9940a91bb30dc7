//! LeakSanitizer's interface, options and suppressions, with a real `-fsanitize=leak` build as the judge.

use heapprof_format::types;
use heapprof_testkit::{Outcome, Run, repository, require};

use crate::{Program, total};

/// One source, built with and without LeakSanitizer.
struct Pair {
    plain: Program,
    sanitized: Program,
}

/// The exit status, the output and the lost bytes of a run.
type Findings = (Option<i32>, String, i64);

impl Pair {
    fn new(source: &str, flags: &[&str]) -> Self {
        let sanitized = Program::new(source, &[flags, &["-fsanitize=leak"]].concat());
        Self { plain: Program::new(source, flags), sanitized }
    }

    /// Returns what both found, which must be the same.
    #[track_caller]
    fn agreed(&self, options: &str, arguments: &[&str]) -> Findings {
        let Self { plain, sanitized } = self;
        let theirs = sanitized.scratch.command(&sanitized.path).env("LSAN_OPTIONS", options).args(arguments).run();
        let mut command = plain.scratch.profiled(&plain.path, "prof_leak_error:true");
        let ours = plain.finish(command.env("LSAN_OPTIONS", options).args(arguments).run());
        let lost = total(&ours.profiles[0], types::LOST_SPACE).unwrap_or(0);
        let found = (ours.outcome.status.code(), ours.outcome.stdout.clone(), lost);
        let expected = (theirs.status.code(), theirs.stdout.clone(), bytes_in_last_report(&theirs));
        assert_eq!(found, expected, "{options} {arguments:?}\n{}\n{}", ours.outcome.stderr, theirs.stderr);
        found
    }

    fn write(&self, name: &str, text: &str) {
        for program in [&self.plain, &self.sanitized] {
            std::fs::write(program.scratch.join(name), text).unwrap();
        }
    }
}

fn bytes_in_last_report(outcome: &Outcome) -> i64 {
    let summary = outcome.stderr.rsplit_once("SUMMARY: LeakSanitizer: ");
    summary.map_or(0, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap())
}

#[test]
fn each_function_of_the_interface_does_what_leak_sanitizers_does() {
    let pair = Pair::new("annotations.c", &[]);
    for (case, status, output, lost) in [
        ("look", 42, "111\n", 7),
        ("ignored", 42, "", 7),
        ("disabled", 42, "", 27),
        ("root_regions", 42, "", 371),
        ("suppressed", 42, "", 7),
        ("turned_off", 0, "", 0),
        ("recoverable", 42, "010 0\n", 7),
        ("early_and_clean", 0, "went on\n", 0),
        ("early_and_lost", 42, "", 30),
    ] {
        assert_eq!(pair.agreed("", &[case]), (Some(status), output.into(), lost), "{case}");
    }
}

#[test]
fn the_interface_is_there_only_during_a_leak_check_however_the_program_is_linked() {
    for flags in [&[][..], &["-Wl,-z,now", "-Wl,-z,relro"], &["-fno-plt", "-rdynamic", "-s"]] {
        let program = Program::new("annotations.c", flags);
        for conf in ["prof_final:false", "prof_final:false,lg_prof_sample:0", "prof:false,leak_check:true"] {
            assert_eq!(
                program.scratch.profiled(&program.path, conf).arg("look").run().expect_success().stdout,
                "000\n"
            );
        }
        assert_eq!(program.check("", &["look"]).outcome.stdout, "111\n");
        program.check("", &["ignored"]).expect_exactly((7, 1));
        assert_eq!(program.check("prof_leak_error:true", &["turned_off"]).outcome.status.code(), Some(0));
    }
}

#[test]
fn a_fork_child_keeps_its_parents_annotations() {
    let checked = Program::new("annotations.c", &[]).check("", &["inherited"]);
    let child = [types::LOST_SPACE, types::REACHABLE_SPACE].map(|name| total(&checked.profiles[1], name));
    assert_eq!(child, [Some(7), Some(20)]);
}

#[test]
fn a_check_on_request_disturbs_no_thread_even_if_it_then_has_no_verdict() {
    let program = Program::new("annotations.c", &[]);
    program.check("", &["recoverable"]).outcome.expect_stderr("asked for a check: 50 bytes in 1 object directly");
    let outcome = program.check("", &["recoverable_without_ptrace"]).outcome;
    outcome.expect_stdout("000 0").expect_stderr("asked for has no verdict: thread");
}

#[test]
fn options_are_followed_or_named_as_not_supported() {
    let pair = Pair::new("annotations.c", &[]);
    pair.write("a:b", "leak:^lose$");
    for (options, case, status, lost) in
        [("exitcode=9", "none", 9, 7), ("print_suppressions=0 suppressions='a:b'", "suppressed", 0, 0)]
    {
        let (found_status, _, found_lost) = pair.agreed(options, &[case]);
        assert_eq!((found_status, found_lost), (Some(status), lost), "{options}");
    }
    let mut command = pair.plain.scratch.profiled(&pair.plain.path, "require_verdict:true,prof_final:false");
    command.arg("none").current_dir("/");
    command.env("LSAN_OPTIONS", "suppressions='a:b'").run().expect_success().expect_stderr("Suppressed by");
    command.env("LSAN_OPTIONS", "use_stacks=0").run().expect_stderr("LSAN_OPTIONS: use_stacks=0 is not supported");
}

#[test]
fn the_program_can_turn_the_check_off_and_the_environment_cannot() {
    let program = Program::new("annotations.c", &[]);
    for (option, case, status, lost) in [
        ("detect_leaks=0", "early_and_lost", 0, 0),
        ("leak_check_at_exit=false", "none", 0, 0),
        ("leak_check_at_exit=0", "early_and_lost", 42, 30),
    ] {
        let (found_status, _, found_lost) =
            Pair::new("annotations.c", &[&format!("-DOPTIONS=\"{option}\"")]).agreed("", &[case]);
        assert_eq!((found_status, found_lost), (Some(status), lost), "{option}");
        let mut command = program.scratch.profiled(&program.path, "prof_leak_error:true");
        let outcome = command.env("LSAN_OPTIONS", option).arg(case).run().expect_stderr("=0 is ignored");
        assert_eq!(outcome.status.code(), Some(42), "{option}");
    }
}

#[test]
fn suppressions_match_the_frames_and_names_that_leak_sanitizer_has() {
    let pair = Pair::new("allocator_functions.cpp", &["-O0", "-fno-builtin"]);
    for (pattern, hidden) in [
        ("nothing", 0),
        ("libstdc++", 1024),
        ("calloc", 8),
        ("realloc", 16),
        ("malloc", 32 + 128 + 256),
        ("aligned_alloc", 64),
        ("strdup", 32),
        ("operator new", 1 + 2 + 4 + 512 + 1024),
        ("nothrow_t", 2),
        ("^operator()", 128),
        ("^unnamed$", 256),
        ("heapprof.so", 0),
        ("^main$", 2047),
    ] {
        pair.write("known", &format!("leak:{pattern}\n"));
        // Without this option LeakSanitizer's stacks end in the first library that has no frame pointers.
        let (_, _, lost) = pair.agreed("suppressions=known:exitcode=5:fast_unwind_on_malloc=0", &[]);
        assert_eq!(lost, 2047 - hidden, "{pattern}");
    }
}

#[test]
fn a_program_that_has_leak_sanitizer_keeps_its_own() {
    require!("clang", "libclang-rt-dev");
    let program = Program::new("annotations.c", &["-fsanitize=leak"]);
    let (scratch, source) = (&program.scratch, repository("tests/programs/leak_check/annotations.c"));
    let mut clang = scratch.command("clang");
    clang.args(["-w", "-pthread", "-fsanitize=leak", "-o", "by_clang"]).arg(source).run().expect_success();
    for path in [program.path.clone(), scratch.join("by_clang")] {
        let outcome = scratch.profiled(path, "leak_check:true").arg("root_regions").run();
        assert_eq!((outcome.status.code(), bytes_in_last_report(&outcome)), (Some(42), 371), "{outcome:?}");
    }
}
