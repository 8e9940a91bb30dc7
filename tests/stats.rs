//! Statistics, and the next allocator's own figures.

use heapprof_testkit::{Run, Scratch, has_packages_for, read_profile};

const CALLS: &str = "tests/programs/dumps/calls.c";
const ENDING: &str = "tests/programs/dumps/ending.c";

/// The text with single spaces between its words.
fn squeezed(text: &str) -> String {
    text.replace("<heapprof>:", "").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(squeezed(text).contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn statistics_at_exit_have_exact_totals_a_histogram_and_the_settings() {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(scratch.compile(CALLS, &[]), "stats_print:yes,top:1,top:2,top:x").arg("none").run();
    let parts = [
        "Allocated: 2018 bytes in 8 objects In use: 2000 bytes in 5 objects Peak: 2007 bytes",
        "Sampling: on, every allocation Dropped samples: 0",
        "bytes allocated 8 B 0 0 3 18 128 B 1 100 1 100 256 B 1 200 1 200 512 B 2 700 2 700 1 KiB 1 1000 1 1000",
        "Next allocator: glibc; 132.0 KiB mapped",
        " prof:true ",
        " stats_print:yes ",
        " top:2 ",
    ];
    expect_all(&outcome.expect_success().stderr, &parts);
}

#[test]
fn statistics_go_to_a_callback_that_may_allocate_or_else_to_the_log() {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(scratch.compile(CALLS, &[]), "").arg("stats").run().expect_success();
    expect_all(&outcome.stdout, &["In use: 2000 bytes in 5 objects", "bytes in use 128 B 1 100 256 B", "KiB mapped"]);
    assert!(!outcome.stdout.contains("<heapprof>"));
    outcome.expect_stderr("<heapprof>: Statistics of calls");
}

#[test]
fn each_allocator_tells_what_it_holds_free() {
    for (name, library) in [("glibc", "-lc"), ("jemalloc", "-ljemalloc"), ("tcmalloc", "-ltcmalloc_minimal")] {
        if !has_packages_for(&[library]) {
            continue;
        }
        for mode in ["return", "threads"] {
            let scratch = Scratch::new();
            let mut program = scratch.profiled(scratch.compile(ENDING, &[library]), "stats_print:true");
            let outcome = program.env("MALLOC_CONF", "dirty_decay_ms:-1").arg(mode).run().expect_success();
            expect_all(&outcome.stderr, &[&format!("Next allocator: {name};"), "MiB mapped"]);
            let free = read_profile(&scratch.file(".f.pb.gz")).origin.allocator_free_bytes.unwrap();
            assert!((70_000_000..100_000_000).contains(&free), "{name}: {free}");
        }
    }
}

#[test]
fn the_allocator_is_asked_at_exit_only_if_that_is_safe_and_of_use() {
    let source = Scratch::new();
    let (ending, calls) = (source.compile(ENDING, &[]), source.compile(CALLS, &[]));
    for (program, mode, conf, is_asked) in [
        (&ending, "return", "", true),
        (&calls, "none", "", false),
        (&ending, "fork", "stats_print:true", true),
        (&ending, "clone", "stats_print:true", false),
        (&ending, "_exit", "stats_print:true", false),
        (&ending, "handler", "stats_print:true", false),
        (&ending, "stuck", "", false),
    ] {
        let scratch = Scratch::new();
        let outcome = scratch.profiled(program, conf).arg(mode).run();
        let free = read_profile(&scratch.file(".f.pb.gz")).origin.allocator_free_bytes;
        assert_eq!(free.is_some(), is_asked, "{mode}: {outcome:?}");
    }
}

#[test]
fn a_dump_has_the_free_bytes_unless_a_hook_or_a_signal_handler_took_it() {
    let scratch = Scratch::new();
    scratch.profiled(scratch.compile(CALLS, &[]), "lg_prof_interval:10").arg("handler").run().expect_success();
    let names = ["main.pb.gz", "handler.pb.gz", ".i0.pb.gz", ".f.pb.gz"];
    let has_figure = names.map(|name| read_profile(&scratch.file(name)).origin.allocator_free_bytes.is_some());
    assert_eq!(has_figure, [true, false, false, false]);
}

#[test]
fn the_settings_in_force_include_what_other_settings_and_variables_imply() {
    let scratch = Scratch::new();
    let mut command = scratch.profiled("true", "stats_print:true,prof_leak_error:true,scope:explicit");
    command.envs([("HEAPPROFILE", "p"), ("HEAP_PROFILE_ALLOCATION_INTERVAL", "5000"), ("CPUPROFILE", "c")]);
    let keys = [" leak_check:true ", " lg_prof_sample:0 ", " cpu:true ", " prof_prefix:p ", " format:heap "];
    let stderr = command.run().expect_success().stderr;
    expect_all(&stderr, &keys);
    expect_all(&stderr, &["ALLOCATION_INTERVAL=5000 ", "INUSE_INTERVAL=104857600", "part of the heap was left out"]);
}
