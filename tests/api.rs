//! The C API, and the examples that use it.

use std::os::unix::fs::FileTypeExt;
use std::process::Command;

use heapprof_format::{Profile, types};
use heapprof_testkit::{
    Run, Scratch, function_names, has_packages_for, held_under, library, read_profile, repository, total_under,
};

const CALLS: &str = "tests/programs/dumps/calls.c";

fn calls(scratch: &Scratch, conf: &str, arguments: &[&str]) -> Command {
    let mut command = scratch.profiled(scratch.compile(CALLS, &[]), conf);
    command.args(arguments);
    command
}

fn final_profile(scratch: &Scratch) -> Profile {
    read_profile(&scratch.file(".f.pb.gz"))
}

fn total(profile: &Profile, sample_type: &str) -> i64 {
    profile.total(profile.column(sample_type).unwrap())
}

#[test]
fn blocks_from_the_api_count_once_from_their_caller_and_either_free_releases_them() {
    for (conf, plain) in [("scope:all", (1000, 1)), ("scope:explicit", (0, 0))] {
        for flags in [&[][..], &["-Wl,--no-as-needed", "-ljemalloc"], &["-Wl,--no-as-needed", "-ltcmalloc_minimal"]] {
            if !has_packages_for(flags) {
                continue;
            }
            let scratch = Scratch::new();
            let outcome = scratch.profiled(scratch.compile(CALLS, flags), conf).arg("none").run().expect_success();
            let profile = final_profile(&scratch);
            assert_eq!((held_under(&profile, "through_api"), held_under(&profile, "plain")), ((1000, 4), plain));
            assert_eq!(total_under(&profile, types::ALLOC_SPACE, "through_api"), 1018);
            let stacks = profile.samples.iter().map(|sample| function_names(&profile, sample));
            assert_eq!(stacks.filter(|stack| stack[0] == "through_api").count(), 7);
            assert_eq!(outcome.stderr.contains("Only part of the heap"), plain.0 == 0, "{outcome:?}");
        }
    }
}

#[test]
fn sampled_blocks_from_the_api_are_estimated_without_bias() {
    for (scope, seed) in [("all", 1), ("explicit", 2)] {
        let scratch = Scratch::new();
        calls(&scratch, &format!("scope:{scope},lg_prof_sample:14,seed:{seed}"), &["many"]).run().expect_success();
        let profile = final_profile(&scratch);
        let estimate = total_under(&profile, types::ALLOC_SPACE, "many_through_api");
        // The bounds are more than six standard deviations from the truth.
        assert!((188_000_000..212_000_000).contains(&estimate), "{scope}: {estimate}");
        assert_eq!(total(&profile, types::ALLOC_SPACE) - estimate < 1_000_000, scope == "explicit");
    }
}

#[test]
fn a_dump_takes_the_next_name_or_replaces_the_file_given_in_the_format_of_its_extension() {
    let scratch = Scratch::new();
    std::fs::write(scratch.join("old.pb.gz"), "old").unwrap();
    let arguments = ["dump", "NULL", "NULL", "old.pb.gz", "new/a.heap", "bare", "calls/x", "", "new"];
    let outcome = calls(&scratch, "", &arguments).run().expect_success();
    assert_eq!(outcome.stdout, "0 0 0 0 0 ENOTDIR ENOENT EISDIR ");
    for path in [scratch.file(".0.m0.pb.gz"), scratch.file(".1.m1.pb.gz"), scratch.join("old.pb.gz")] {
        assert_eq!(held_under(&read_profile(&path), "plain"), (1000, 1));
    }
    for name in ["new/a.heap", "bare"] {
        assert!(std::fs::read_to_string(scratch.join(name)).unwrap().starts_with("heap profile:"));
    }
    assert!(scratch.files(".tmp").is_empty());
}

#[test]
fn a_link_a_fifo_and_stdout_are_written_through_and_stay_what_they_are() {
    let scratch = Scratch::new();
    std::fs::write(scratch.join("target"), "old").unwrap();
    std::os::unix::fs::symlink("target", scratch.join("link")).unwrap();
    scratch.command("mkfifo").args(["read", "unread"]).run().expect_success();
    let mut reader = std::fs::File::options().read(true).write(true).open(scratch.join("read")).unwrap();
    let outcome = calls(&scratch, "", &["dump", "link", "read", "unread", "/dev/stdout"]).run().expect_success();
    assert!(outcome.stdout.starts_with("0 0 ENXIO heap profile:") && outcome.stdout.ends_with("\n0 "), "{outcome:?}");

    let kind = |name| scratch.join(name).symlink_metadata().unwrap().file_type();
    assert!(kind("link").is_symlink() && kind("read").is_fifo() && kind("unread").is_fifo());
    assert!(std::fs::read_to_string(scratch.join("target")).unwrap().starts_with("heap profile:"));
    let mut start = [0; 13];
    std::io::Read::read_exact(&mut reader, &mut start).unwrap();
    assert_eq!(&start, b"heap profile:");
}

#[test]
fn no_thread_waits_for_anothers_dump_and_what_fell_due_meanwhile_follows() {
    let scratch = Scratch::new();
    calls(&scratch, "lg_prof_sample:0,lg_prof_interval:20", &["during"]).run().expect_success();
    assert_eq!(held_under(&read_profile(&scratch.file(".i0.pb.gz")), "plain"), (2000, 2));
    assert!(scratch.files(".i1.pb.gz").is_empty());
}

#[test]
fn dumps_give_their_memory_back() {
    let scratch = Scratch::new();
    let outcome = calls(&scratch, "prof_bt_max:1000,prof_final:false", &["repeat"]).run().expect_success();
    // The text of one dump alone is 1,800 pages.
    assert!(outcome.stdout.parse::<i64>().unwrap() < 100, "{outcome:?}");
}

#[test]
fn sampling_is_switched_and_the_summary_says_that_part_is_missing() {
    let scratch = Scratch::new();
    let outcome = calls(&scratch, "", &["switch"]).run().expect_success();
    outcome.expect_stdout("1 0 1").expect_stderr("Only part of the heap was recorded");
    let profile = final_profile(&scratch);
    assert_eq!((held_under(&profile, "plain"), held_under(&profile, "while_off")), ((2000, 2), (0, 0)));
}

#[test]
fn the_api_is_harmless_when_profiling_is_off() {
    let scratch = Scratch::new();
    for (arguments, output) in [
        (&["dump", "NULL", "a.heap"][..], "EOPNOTSUPP EOPNOTSUPP "),
        (&["switch"], "0 0 0"),
        (&["stats"], "this process is not profiled"),
    ] {
        calls(&scratch, "prof:false", arguments).run().expect_success().expect_stdout(output);
    }
    assert_eq!(scratch.files(""), [scratch.join("calls")]);
}

#[test]
fn the_environment_overrides_the_programs_own_settings() {
    let scratch = Scratch::new();
    let flags = [r#"-DCONF="prof_prefix:own,format:heap,tpo:1""#, "-Wl,--export-dynamic-symbol=heapprof_conf"];
    let outcome = scratch.profiled(scratch.compile(CALLS, &flags), "format:pprof").arg("none").run();
    outcome.expect_success().expect_stderr("heapprof_conf: unknown key \"tpo\"");
    assert!(scratch.file(".f.pb.gz").file_name().unwrap().to_str().unwrap().starts_with("own."));
    assert!(scratch.files(".heap").is_empty());
}

/// Runs an example that links the library, and checks that it recorded its 80 blocks and nothing else.
fn expect_example(scratch: &Scratch, file: &str, function: &str) {
    let mut example = scratch.command(scratch.join("api"));
    let outcome = example.env("LD_LIBRARY_PATH", library().parent().unwrap()).run().expect_success();
    assert_eq!(outcome.expect_stdout("400000 bytes in 80 objects").stderr, "");
    let profile = read_profile(&scratch.join(file));
    assert_eq!((held_under(&profile, function), total(&profile, types::ALLOC_SPACE)), ((400_000, 80), 400_000));
}

#[test]
fn the_c_example_records_only_its_explicit_blocks() {
    let scratch = Scratch::new();
    scratch.compile("examples/api.c", &["-L", library().parent().unwrap().to_str().unwrap(), "-lheapprof"]);
    expect_example(&scratch, "cache.pb.gz", "fill_cache");
}

#[test]
fn the_rust_example_records_only_its_one_phase() {
    let scratch = Scratch::new();
    let mut compiler = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    compiler.args(["--edition", "2024", "-O", "-D", "warnings", "-L"]).arg(library().parent().unwrap());
    compiler.arg(repository("examples/api.rs")).arg("-o").arg(scratch.join("api")).run().expect_success();
    expect_example(&scratch, "pages.pb.gz", "api::load_pages");
}
