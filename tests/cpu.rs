//! CPU samples of real programs, which measure their own work by their threads' CPU clocks.

use std::path::PathBuf;

use heapprof_format::{LabelValue, Profile, types};
use heapprof_testkit::{Run, Scratch, function_names, hazards, read_profile, require, total_under, wait_until};

const FAST: &str = "cpu:true,cpu_hz:1000,seed:1";
const GPERFTOOLS: &str = "/usr/lib/x86_64-linux-gnu/libprofiler.so.0";

fn compile(scratch: &Scratch, name: &str) -> PathBuf {
    scratch.compile(&format!("tests/programs/cpu/{name}.c"), &[])
}

fn cpu_profile(scratch: &Scratch) -> Profile {
    read_profile(&scratch.file(".cpu.pb.gz"))
}

fn samples(profile: &Profile, function: &str) -> i64 {
    total_under(profile, types::SAMPLES, function)
}

fn total(profile: &Profile) -> i64 {
    profile.total(profile.column(types::SAMPLES).unwrap())
}

/// Each of the functions burns 200 ms. A tick's worth at either end may go to a neighbour, and on a loaded machine a
/// thread can miss several ticks.
#[track_caller]
fn expect_burners(profile: &Profile, functions: &[&str]) {
    for function in functions {
        assert!((140..=260).contains(&samples(profile, function)), "{function}: {}", samples(profile, function));
    }
}

/// The cumulative count in a row of `pprof --text`, whose last column is the name.
fn cumulative(report: &str, function: &str) -> i64 {
    let row = report.lines().find(|row| row.ends_with(&format!(" {function}"))).expect(report);
    row.split_whitespace().nth(3).unwrap().parse().unwrap()
}

#[test]
fn each_thread_is_sampled_by_its_own_clock_in_files_that_both_pprofs_read() {
    require!("google-perftools", "golang-go");
    let scratch = Scratch::new();
    let program = compile(&scratch, "two_threads");
    std::fs::write(scratch.join("out.prof"), "an older profile").unwrap();
    let outcome = scratch.profiled(&program, "seed:1").env("CPUPROFILE", "out.prof").run().expect_success();

    // The two threads have 300 and 100 samples due. A sample that meets a busy lock is counted as dropped, not lost.
    // Each of the three threads begins at a random point of its period, which may give it one more.
    let named = cpu_profile(&scratch);
    let (kept, dropped) = (total(&named), named.coverage.dropped_samples as i64);
    let periods_used = outcome.stdout.trim().parse::<i64>().unwrap() / 10_000;
    assert!((400..=periods_used + 3).contains(&(kept + dropped)) && dropped <= 5, "{kept} kept, {dropped} dropped");
    outcome.expect_stderr(&format!("CPU profile: {kept} samples"));

    let google = scratch.command("google-pprof").arg("--text").arg(&program).arg("out.prof").run().expect_success();
    let mut go = scratch.command("go");
    go.args(["tool", "pprof", "-top", "-sample_index=samples"]).arg(scratch.file(".cpu.pb.gz"));
    for report in [google.stdout, go.run().expect_success().stdout] {
        assert!((285..=315).contains(&cumulative(&report, "three_seconds")), "{report}");
        assert!((95..=105).contains(&cumulative(&report, "one_second")), "{report}");
    }

    let binary = read_profile(&scratch.join("out.prof"));
    assert_eq!((total(&binary), &binary.period), (total(&named), &named.period));
    let addresses = |profile: &Profile| {
        let used = profile.samples.iter().flat_map(|sample| &sample.stack).map(|&id| profile[id].address);
        used.filter(|address| (1..0x7fff_ffff_ffff).contains(address)).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(addresses(&binary), addresses(&named));
}

#[test]
fn threads_are_sampled_however_they_begin_and_end_and_however_short() {
    let scratch = Scratch::new();
    let source = "tests/programs/cpu/threads.c";
    let plugin = scratch.compile_as("libearly.so", source, &["-DPLUGIN", "-shared", "-fPIC"]);
    let program = scratch.compile(source, &["-Wl,--no-as-needed", plugin.to_str().unwrap()]);
    scratch.profiled(program, FAST).run().expect_success();
    let profile = cpu_profile(&scratch);
    expect_burners(
        &profile,
        &["early", "returning", "before_exit", "before_cancel", "iso", "after_setuid", "outliving"],
    );
    // A thousand threads burn 0.3 ms each, and making them takes time too.
    assert!((240..=700).contains(&samples(&profile, "brief")), "{}", samples(&profile, "brief"));

    for sample in &profile.samples {
        if function_names(&profile, sample).contains(&"returning".into()) {
            assert!(sample.labels.iter().any(|label| label.value == LabelValue::Text("worker".into())));
        }
    }
}

#[test]
fn a_program_that_uses_every_signal_notices_nothing_and_is_still_sampled() {
    let scratch = Scratch::new();
    scratch.profiled(compile(&scratch, "signals"), FAST).run().expect_success().expect_stdout("done");
    let profile = cpu_profile(&scratch);
    expect_burners(&profile, &["with_defaults", "with_all_ignored", "with_own_timer", "with_all_blocked"]);
    expect_burners(&profile, &["beside_alternate_stack", "in_handler"]);
    for sample in &profile.samples {
        let names = function_names(&profile, sample);
        assert!(!names.contains(&"in_handler".into()) || names.contains(&"main".into()), "{names:?}");
    }
}

#[test]
fn a_fork_child_has_its_own_samples_and_its_own_file() {
    let scratch = Scratch::new();
    let mut command = scratch.profiled(compile(&scratch, "family"), "seed:1");
    let running = command.env("CPUPROFILE", "out.prof").env("CPUPROFILE_FREQUENCY", "1000").start();
    let parent = scratch.join(format!("heapprof.{}.cpu.pb.gz", running.pid()));
    running.finish().expect_success();
    wait_until("the child's last file", || scratch.files(".f.heap").len() == 2);

    let child = read_profile(scratch.files(".cpu.pb.gz").iter().find(|&file| *file != parent).unwrap());
    let parent = read_profile(&parent);
    expect_burners(&parent, &["in_parent", "after_failed_exec"]);
    expect_burners(&child, &["after_fork", "in_childs_thread"]);
    assert_eq!((samples(&parent, "after_fork"), samples(&child, "in_parent")), (0, 0));
    assert_eq!(total(&read_profile(&scratch.join("out.prof"))), total(&parent));
    assert_eq!(total(&read_profile(&scratch.join(format!("out.prof_{}", child.origin.pid.unwrap())))), total(&child));
}

#[test]
fn exec_leaves_no_timer_and_no_signal_behind() {
    let scratch = Scratch::new();
    let mut command = scratch.profiled(compile(&scratch, "family"), "cpu:true,cpu_hz:10000");
    command.arg("150").run().expect_success().expect_stdout("clean");
}

#[test]
fn samples_that_interrupt_the_profiler_are_kept_or_counted() {
    let scratch = Scratch::new();
    scratch.profiled(compile(&scratch, "busy_allocator"), &format!("{FAST},lg_prof_sample:0")).run().expect_success();
    let profile = cpu_profile(&scratch);
    let (kept, dropped) = (samples(&profile, "allocate"), profile.coverage.dropped_samples as i64);
    assert!(
        total(&profile) + dropped >= 897 && (750..=1000).contains(&kept) && dropped < 90,
        "{kept} kept, {dropped} dropped"
    );
    assert_eq!(read_profile(&scratch.file(".f.pb.gz")).coverage.dropped_samples, 0);
}

#[test]
fn time_in_libcs_own_threads_is_reported_as_missing() {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(compile(&scratch, "libc_thread"), FAST).run().expect_success();
    outcome.expect_stderr("of CPU time are in no sample");
    expect_burners(&cpu_profile(&scratch), &["afterwards"]);
}

#[test]
fn a_process_without_timers_runs_and_says_so() {
    let scratch = Scratch::new();
    let mut command = scratch.command("prlimit");
    command.args(["--sigpending=0", "env", &format!("LD_PRELOAD={}", heapprof_testkit::library().display())]);
    command.arg(compile(&scratch, "busy_allocator")).env("PROFILE_CONF", FAST);
    command.run().expect_success().expect_stderr("Some threads lack CPU samples");
}

#[test]
fn without_cpu_there_is_no_timer_and_no_file() {
    let scratch = Scratch::new();
    let timers = |conf| scratch.profiled("cat", conf).arg("/proc/self/timers").run().stdout.matches("signal: ").count();
    assert_eq!((timers(""), scratch.files(".cpu.pb.gz").len()), (0, 0));
    // Not every kernel lists them.
    let listed = usize::from(std::fs::exists("/proc/self/timers").unwrap());
    assert_eq!((timers("cpu:true"), scratch.files(".cpu.pb.gz").len()), (listed, 1));
}

#[test]
fn bad_variables_are_named_and_profile_conf_overrides_them() {
    let scratch = Scratch::new();
    std::fs::write(scratch.join("file"), "").unwrap();
    let mut command = scratch.profiled("true", "");
    let outcome = command.env("CPUPROFILE", "file/out").env("CPUPROFILE_FREQUENCY", "fast").run().expect_success();
    outcome
        .expect_stderr("CPUPROFILE_FREQUENCY: bad value \"fast\"")
        .expect_stderr("Cannot write file/out: Not a directory");

    let mut command = scratch.profiled("true", "cpu_hz:250,prof_final:false,prof_leak:false");
    command.env("CPUPROFILE", "out").env("CPUPROFILE_FREQUENCY", "50").run().expect_success();
    assert_eq!(read_profile(&scratch.join("out")).period.unwrap().1, 4_000_000);
}

#[test]
fn cpuprofile_is_left_to_gperftools_when_that_is_loaded() {
    require!("libgoogle-perftools-dev");
    let scratch = Scratch::new();
    let libraries = format!("{} {GPERFTOOLS}", heapprof_testkit::library().display());
    let outcome = scratch.command("true").env("LD_PRELOAD", libraries).env("CPUPROFILE", "out").run().expect_success();
    assert!(!outcome.stderr.contains("CPU profile") && scratch.files(".cpu.pb.gz").is_empty(), "{}", outcome.stderr);
    assert!(scratch.join("out").exists());
}

#[test]
fn a_sandbox_that_forbids_returning_from_a_signal_ends_the_sampling_and_not_the_program() {
    let scratch = Scratch::new();
    scratch.profiled(compile(&scratch, "no_signal_return"), FAST).run().expect_success().expect_stdout("done");
}

#[test]
fn no_hazard_program_is_harmed_or_miscounted() {
    hazards::check_all(FAST, |_| true);
}

#[test]
fn the_leak_check_finds_the_same_blocks_with_cpu_on() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "running_at_exit");
    for conf in ["", FAST] {
        let outcome = scratch.profiled(&program, &format!("leak_check:true,{conf}")).run().expect_success();
        outcome.expect_stderr("Leak summary: 1000 bytes, 1 object");
    }
}
