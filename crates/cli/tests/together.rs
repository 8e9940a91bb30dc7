//! What one part writes, as another reads it: `run`'s options combined, killed processes, and mixed folders.

mod subjects;

use heapprof_testkit::{Run, Scratch, wait_until};
use subjects::{Holder, compile, files_in, number_after, only_child_of, signal};

/// The first line of a report, and its warnings.
#[track_caller]
fn headline(scratch: &Scratch, arguments: &[&str]) -> (String, String) {
    let outcome = scratch.heapprof(arguments).run().expect_success();
    (outcome.stdout.lines().next().unwrap().into(), outcome.stderr)
}

/// A holder under `run`, once it has used CPU time and two timed dumps are in `out/`.
fn run_with_everything(scratch: &Scratch) -> Holder {
    let mut run = scratch.heapprof(&["run", "-o", "out/", "--leak-check", "--cpu", "--conf", "dump_every:200ms"]);
    let mut holder = Holder::by(run.arg(compile(scratch, "holder")));
    holder.step('b');
    wait_until("two dumps", || files_in(&scratch.join("out"), ".pb.gz").len() >= 2);
    holder
}

#[test]
fn each_report_finds_its_part_of_a_folder_with_a_series_a_leak_check_and_cpu_time() {
    let scratch = Scratch::new();
    let mut holder = run_with_everything(&scratch);
    drop(holder.running.child.stdin.take());
    holder.running.finish().expect_success();
    for (arguments, expected) in [
        (&["top", "out"][..], "lost_space: "),
        (&["top", "out", "--type", "inuse_space"], "inuse_space: 976.6 KiB"),
        (&["top", "out", "--type", "cpu"], "cpu: "),
        (&["growth", "out"], "; in use "),
    ] {
        let (line, warnings) = headline(&scratch, arguments);
        assert!(line.contains(expected) && !line.contains("last noted"), "{arguments:?}: {line}");
        assert!(!warnings.contains("Left out"), "{arguments:?}: {warnings}");
    }
    let page = scratch.heapprof(&["report", "out", "-o", "-"]).run().expect_success();
    page.expect_stdout("lost_space").expect_stdout(" dumps of holder");
}

#[test]
fn a_killed_run_names_its_cpu_profile_and_says_what_it_cannot_know() {
    let scratch = Scratch::new();
    let holder = run_with_everything(&scratch);
    let pid = only_child_of(holder.running.pid());
    signal(pid, "KILL");
    let outcome = holder.running.finish().expect_stderr(&format!("`heapprof top out/heapprof.{pid}.cpu.pb.gz`"));
    assert!(!outcome.stderr.contains("leak_check:true shows"), "{}", outcome.stderr);
    for command in ["top", "growth"] {
        let (line, warnings) = headline(&scratch, &[command, "out"]);
        assert!(line.contains("; resident size ") && line.ends_with(" when last noted"), "{line}");
        assert!(warnings.contains("Lost blocks could not be told from reachable ones"), "{warnings}");
    }
}

#[test]
fn the_resident_size_of_a_killed_table_is_marked_as_old_even_after_conversion() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "persist:true");
    scratch.heapprof(&["dump", &holder.pid, "-o", "running.pb.gz"]).run().expect_success();
    holder.running.signal(libc::SIGKILL);
    holder.running.finish();
    let table = scratch.file(".live");
    scratch.heapprof(&["dump", "-o", "killed.pb.gz"]).arg(&table).run().expect_success();
    for (source, is_old) in [("running.pb.gz", false), (table.to_str().unwrap(), true), ("killed.pb.gz", true)] {
        let line = headline(&scratch, &["top", source]).0;
        assert!(line.contains("; resident size ") && line.ends_with(" when last noted") == is_old, "{line}");
    }
}

#[test]
fn reports_say_that_sampling_was_off() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "prof_active:false");
    for arguments in [&["top", &holder.pid][..], &["dump", &holder.pid, "-o", "now.pb.gz"], &["top", "now.pb.gz"]] {
        scratch.heapprof(arguments).run().expect_success().expect_stderr("Only part of the heap was recorded");
    }
}

#[test]
fn a_base_of_cpu_time_picks_the_cpu_time_of_a_running_process() {
    let scratch = Scratch::new();
    let mut holder = Holder::start(&scratch, "cpu:true");
    scratch.heapprof(&["dump", &holder.pid, "-o", "before.cpu.pb.gz"]).run().expect_success();
    holder.step('b');
    let mut top = scratch.heapprof(&["top", &holder.pid, "--base", "before.cpu.pb.gz"]);
    top.run().expect_success().expect_stdout("cpu: +").expect_stdout("burn_cpu");
}

#[test]
fn a_sum_is_named_after_the_process_that_adds_most_to_it() {
    let scratch = Scratch::new();
    compile(&scratch, "family");
    let outcome = scratch.heapprof(&["run", "-o", "out/", "--conf", "prof_leak_error:true", "./family", "leak"]).run();
    let child = number_after(&outcome.stderr, "prof_leak_error: pid ");
    let line = headline(&scratch, &["top", "out"]).0;
    assert!(line.contains(&format!("in family (pid {child}) and 1 other process")), "{line}");
}

#[test]
fn run_explains_its_settings() {
    let scratch = Scratch::new();
    scratch.heapprof(&["run", "--conf", "help", "true"]).run().expect_success().expect_stderr("lg_prof_sample");
    let killed = scratch.heapprof(&["run", "--conf", "persist:false", "sh", "-c", "kill -9 $$"]).run();
    killed.expect_stderr("with persist:false that leaves no profile");
}
