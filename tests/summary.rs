//! The main job: the summary at exit, and the files beside it.

use heapprof_format::types;
use heapprof_testkit::{Outcome, Run, Scratch, has_packages_for, held_under, library, read_profile, total_under};

const TWO_BLOCKS: &str = "Leak summary: 1056 bytes, 2 objects, 2 contexts\n";

fn shape(name: &str, conf: &str) -> (Scratch, Outcome) {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/core/shapes.c", &[]);
    let outcome = scratch.profiled(program, conf).arg(name).run().expect_success();
    (scratch, outcome)
}

#[test]
fn two_leaked_blocks_are_reported_with_their_lines() {
    for conf in ["", "prof_leak:true,lg_prof_sample:1"] {
        let scratch = Scratch::new();
        let running = scratch.profiled(scratch.compile("tests/programs/two_blocks.cpp", &[]), conf).start();
        let pid = running.pid();
        let expected = format!(
            "<heapprof>: {TWO_BLOCKS}\
             <heapprof>: Still allocated when two_blocks (pid {pid}) exited; leak_check:true shows what is lost\n\
             <heapprof>:   1024 bytes in 1 object\n\
             <heapprof>:       leak_here at two_blocks.cpp:9\n\
             <heapprof>:       main at two_blocks.cpp:15\n\
             <heapprof>:   32 bytes in 1 object\n\
             <heapprof>:       leak_here at two_blocks.cpp:8\n\
             <heapprof>:       main at two_blocks.cpp:15\n\
             <heapprof>: Run `heapprof top heapprof.{pid}.0.f.pb.gz` for leak detail\n"
        );
        assert_eq!(running.finish().expect_success().stderr, expected);
        let profile = read_profile(&scratch.file(".f.pb.gz"));
        assert_eq!(profile.total(profile.column(types::INUSE_SPACE).unwrap()), 1056);
    }
}

#[test]
fn every_way_to_link_gives_the_same_summary() {
    for flag in ["-no-pie", "-fuse-ld=lld", "-static-libstdc++", "-gz", "-ljemalloc", "-ltcmalloc"] {
        if !has_packages_for(&[flag]) {
            continue;
        }
        let scratch = Scratch::new();
        let program = scratch.compile("tests/programs/two_blocks.cpp", &[flag]);
        scratch.profiled(program, "").run().expect_stderr(TWO_BLOCKS).expect_stderr("leak_here at two_blocks.cpp:9");
    }
}

#[test]
fn linking_with_the_library_works_as_preloading_does() {
    let folder = library().parent().unwrap().display().to_string();
    let flags = [&format!("-L{folder}"), &format!("-Wl,-rpath,{folder}"), "-lheapprof"];
    let scratch = Scratch::new();
    scratch.command(scratch.compile("tests/programs/two_blocks.cpp", &flags)).run().expect_stderr(TWO_BLOCKS);
    // A C program has no C++ runtime behind our operators, until it loads one.
    let scratch = Scratch::new();
    scratch.command(scratch.compile("tests/programs/late_cxx_runtime.c", &flags)).run().expect_success();
    assert_eq!(held_under(&read_profile(&scratch.file(".f.pb.gz")), "leak_here"), (1024, 1));
}

#[test]
fn a_stripped_program_gets_offsets_and_no_wrong_name() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/two_blocks.cpp", &["-s"]);
    let outcome = scratch.profiled(program, "").run().expect_stderr(TWO_BLOCKS);
    outcome.expect_stderr("1024 bytes in 1 object\n<heapprof>:       two_blocks+0x");
}

#[test]
fn what_the_runtime_keeps_is_no_leak() {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(scratch.compile("tests/programs/core/runtime_blocks.cpp", &[]), "top:50").run();
    assert_eq!(outcome.expect_success().stderr, "<heapprof>: Leak summary: 0 bytes, 0 objects, 0 contexts\n");
}

#[test]
fn inlined_frames_are_shown() {
    let lines = "inlined_helper at shapes.c:5\n<heapprof>:       with_inlined_frame at shapes.c:6\n";
    shape("inlined", "").1.expect_stderr(lines);
}

#[test]
fn printed_stacks_stop_at_eight_frames_and_kept_ones_at_the_setting() {
    for (conf, depth) in [("", 128), ("prof_bt_max:20", 20)] {
        let (scratch, outcome) = shape("deep", conf);
        assert_eq!(outcome.stderr.matches("deep at shapes.c:7").count(), 8);
        assert_eq!(read_profile(&scratch.file(".pb.gz")).samples[0].stack.len(), depth);
    }
}

#[test]
fn figures_carry_a_tilde_only_once_sampling_has_widened() {
    shape("budget", "").1.expect_stderr("Leak summary: 4096 bytes, 4096 objects, 1 context\n");
    shape("widened", "seed:1").1.expect_stderr("Leak summary: ~0 bytes").expect_stderr("lg_prof_sample:0 records");
    shape("widened", "lg_prof_sample:0").1.expect_stderr("Leak summary: 0 bytes, 0 objects, 0 contexts\n");
}

#[test]
fn resident_memory_outside_the_heap_is_pointed_out() {
    shape("mapped", "").1.expect_stderr("not a malloc leak");
}

#[test]
fn the_peak_is_each_stack_at_the_moment_of_the_highest_total() {
    let profile = read_profile(&shape("peak", "").0.file(".pb.gz"));
    let peaks = ["before_peak", "after_peak"].map(|site| total_under(&profile, types::PEAK_SPACE, site));
    assert_eq!((peaks, held_under(&profile, "main")), ([3000, 500], (2000, 1)));
}

#[test]
fn a_profile_says_who_and_when() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let before = now();
    let (scratch, _) = shape("mapped", "format:pprof");
    let profile = read_profile(&scratch.file(".pb.gz"));
    let origin = profile.origin;
    assert!(scratch.join(format!("heapprof.{}.0.f.pb.gz", origin.pid.unwrap())).exists());
    assert_eq!(origin.parent_pid, Some(std::process::id()));
    assert_eq!(origin.host.unwrap(), std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
    assert!(origin.command.unwrap().ends_with("/shapes mapped") && origin.resident_bytes.unwrap() > 100 << 20);
    assert!([before, origin.started.unwrap(), origin.time.unwrap(), now()].is_sorted());
    assert!(profile.mappings[0].path.ends_with("/shapes") && !profile.mappings[0].build_id.is_empty());
    assert!(scratch.files(".heap").is_empty());
}

#[test]
fn descendants_write_beside_the_first_process_and_print_briefly() {
    let (scratch, outcome) = shape("family", "");
    assert_eq!(scratch.files(".f.heap").len(), 4);
    let totals: Vec<_> = outcome.stderr.lines().filter_map(|line| line.split("summary: ").nth(1)).collect();
    assert_eq!(totals, ["200", "77", "100"].map(|bytes| format!("{bytes} bytes, 1 object, 1 context")));
    assert_eq!(outcome.stderr.matches(" in 1 object").count(), 1, "{}", outcome.stderr);

    let (scratch, outcome) = shape("family", "children:false");
    assert_eq!((scratch.files(".f.heap").len(), outcome.stderr.matches("Leak summary").count()), (1, 1));
}

#[test]
fn the_log_takes_what_stderr_would() {
    let (scratch, outcome) = shape("family", "log:logs/%p.txt,prof_prefix:a/b/run");
    assert_eq!(outcome.stderr, "");
    let logs = std::fs::read_dir(scratch.join("logs")).unwrap();
    let texts: Vec<_> = logs.map(|log| std::fs::read_to_string(log.unwrap().path()).unwrap()).collect();
    assert!(texts.len() == 3 && texts.iter().all(|text| text.contains("`heapprof top a/b/run.")), "{texts:?}");
    assert_eq!(std::fs::read_dir(scratch.join("a/b")).unwrap().count(), 8);
}

#[test]
fn each_switch_turns_off_its_own_part() {
    for (conf, files, summary) in [
        ("prof:false", 0, None),
        ("prof_leak:false", 2, None),
        ("prof_final:false", 0, Some("77 bytes")),
        ("format:heap", 1, Some("77 bytes")),
    ] {
        let (scratch, outcome) = shape("inlined", conf);
        assert_eq!(scratch.files("").len() - 1, files, "{conf}");
        assert!(summary.map_or(outcome.stderr.is_empty(), |text| outcome.stderr.contains(text)), "{outcome:?}");
    }
}

#[test]
fn a_heap_that_was_not_sampled_gets_no_clean_summary() {
    let (scratch, outcome) = shape("inlined", "prof_active:false");
    assert!(read_profile(&scratch.file(".pb.gz")).samples.is_empty());
    outcome.expect_stderr("sampling was off");
}
