//! What goes wrong gets one clear line. The program runs on, and no half-written file remains.

use heapprof_testkit::{Outcome, Run, Scratch, held_under, library, read_profile, repository, require};

fn expect_unharmed(outcome: Outcome) -> Outcome {
    assert_eq!(
        (outcome.status.code(), outcome.stdout.lines().next()),
        (Some(7), Some("ran to the end")),
        "{outcome:?}"
    );
    outcome
}

fn lines_with<'a>(outcome: &'a Outcome, text: &str) -> Vec<&'a str> {
    outcome.stderr.lines().filter(|line| line.contains(text)).collect()
}

fn shapes() -> (Scratch, std::path::PathBuf) {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/shapes.c", &[]);
    (scratch, program)
}

#[test]
fn a_bad_setting_is_named_once_for_the_whole_family() {
    let (scratch, program) = shapes();
    let outcome = scratch.profiled(program, " Prof_Prefix = kept ,,prof_laek:1").arg("family").run().expect_success();
    let complaint = "<heapprof>: PROFILE_CONF: unknown key \"prof_laek\" is ignored; the nearest is prof_leak";
    assert_eq!(lines_with(&outcome, "PROFILE_CONF"), [complaint]);
    outcome.expect_stderr("`heapprof top kept.");
}

#[test]
fn help_lists_the_settings_and_the_program_runs() {
    let (scratch, program) = shapes();
    let outcome = expect_unharmed(scratch.profiled(program, "help").arg("wide").run());
    outcome.expect_stderr("lg_prof_sample:auto").expect_stderr("children:true");
}

#[test]
fn an_unwritable_prefix_or_log_is_named() {
    let (scratch, program) = shapes();
    for conf in ["prof_prefix:shapes/below/x", "log:shapes/below/x"] {
        let outcome = expect_unharmed(scratch.profiled(&program, conf).arg("wide").run());
        let lines = lines_with(&outcome, "Cannot write shapes/below/x");
        assert!(lines.len() == 1 && lines[0].ends_with("Not a directory"), "{outcome:?}");
        outcome.expect_stderr("Leak summary");
    }
}

#[test]
fn a_full_disk_leaves_no_partial_profile_and_keeps_the_table() {
    let (scratch, _) = shapes();
    let on_small_disk = |size: &str, conf: &str| {
        let script = format!(
            "mkdir -p disk && mount -t tmpfs -o size={size} none disk && \
             PROFILE_CONF=prof_prefix:disk/p,{conf} LD_PRELOAD='{}' ./shapes wide; status=$?; ls -A disk; exit $status",
            library().display()
        );
        expect_unharmed(scratch.command("unshare").args(["--map-root-user", "--mount", "sh", "-c", &script]).run())
    };
    let outcome = on_small_disk("8k", "format:heap");
    assert_eq!((lines_with(&outcome, "No space left on device").len(), &*outcome.stdout), (1, "ran to the end\n"));

    let outcome = on_small_disk("128k", "persist:true");
    assert!(outcome.stdout.lines().skip(1).map(|name| name.ends_with(".live")).eq([true]), "{outcome:?}");
    outcome.expect_stderr("No space left on device; the table is kept");
}

#[test]
fn samples_that_find_no_room_are_counted_and_reported() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/table_limit.c", &[]);
    let outcome = scratch.profiled(program, "lg_prof_sample:0").run().expect_success();
    let profile = read_profile(&scratch.file(".pb.gz"));
    let dropped = profile.coverage.dropped_samples as i64;
    assert!(dropped > 0);
    assert_eq!(held_under(&profile, "leak_here").1 + dropped, 100_000);
    assert_eq!(lines_with(&outcome, &format!("{dropped} samples could not be recorded")).len(), 1);
}

#[test]
fn a_repeated_pid_takes_the_next_free_name() {
    let (scratch, _) = shapes();
    let script = format!("echo old > heapprof.$$.0.f.heap; LD_PRELOAD='{}' exec ./shapes inlined", library().display());
    scratch.command("sh").args(["-c", &script]).run().expect_stderr(".1.f.pb.gz");
    assert_eq!(std::fs::read_to_string(scratch.file(".0.f.heap")).unwrap(), "old\n");
    assert_eq!((scratch.files(".0.f.pb.gz").len(), scratch.files(".1.f.heap").len()), (0, 1));
}

#[test]
fn a_go_program_captures_only_its_childs_output_and_is_told_why_no_summary_will_follow() {
    require!("golang-go");
    let scratch = Scratch::new();
    let mut go = scratch.command("go");
    go.env("GOCACHE", std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache")).env("CGO_ENABLED", "1");
    go.args(["build", "-o", "cgo"]).arg(repository("tests/programs/core/cgo.go")).run().expect_success();
    let outcome = scratch.profiled("./cgo", "").run().expect_success();
    assert_eq!(outcome.stdout, "/\n");
    outcome.expect_stderr("no summary; `heapprof run` collects");
}
