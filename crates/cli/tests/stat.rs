//! `heapprof stat`, beside `perf stat`.

mod machine;

use heapprof_testkit::{Run, Scratch, require};
use machine::{as_nobody, is_root};
use serde_json::Value;

fn stat_json(scratch: &Scratch, arguments: &[&str]) -> Value {
    let outcome = scratch.heapprof(&["stat", "--json"]).args(arguments).run().expect_success();
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// What perf prints for each event, in order.
fn perf_counts(scratch: &Scratch, events: &str, program: &str) -> Vec<String> {
    let outcome = scratch.command("perf").args(["stat", "-x,", "-e", events, program]).run().expect_success();
    outcome.stderr.lines().map(|line| line.split(',').next().unwrap().to_owned()).collect()
}

#[test]
fn counts_of_a_command_and_its_child_agree_with_perf() {
    require!("linux-perf");
    if !is_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.compile("crates/cli/tests/programs/kernel_work.c", &[]);
    let events = "page-faults,kmem:kmalloc,raw_syscalls:sys_enter";
    // perf goes first because it mounts tracefs.
    let theirs = perf_counts(&scratch, events, "./kernel_work");
    let ours = stat_json(&scratch, &["-e", events, "--", "./kernel_work"]);
    for (event, theirs) in events.split(',').zip(theirs) {
        let (ours, theirs) = (ours["events"][event].as_f64().unwrap(), theirs.parse::<f64>().unwrap());
        assert!(theirs >= 4000.0 && (ours / theirs - 1.0).abs() < 0.05, "{event}: {ours}, and perf has {theirs}");
    }
    assert!(ours["minor_faults"].as_u64().unwrap() >= 10_000);
    assert!((20_480_000..30_000_000).contains(&ours["peak_resident_bytes"].as_u64().unwrap()), "{ours}");

    let matched = stat_json(&scratch, &["-e", "raw_syscalls:*,kmem:no_such_event", "true"]);
    assert!(matched["events"]["raw_syscalls:sys_exit"].as_u64().unwrap() > 0);
    assert_eq!(matched["events"].get("kmem:no_such_event"), Some(&Value::Null));
}

#[test]
fn events_are_encoded_as_perf_encodes_them() {
    require!("linux-perf");
    if !is_root() {
        return;
    }
    let scratch = Scratch::new();
    let events = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles ref-cycles \
        stalled-cycles-frontend stalled-cycles-backend L1-dcache-loads L1-dcache-load-misses L1-dcache-stores \
        L1-dcache-prefetch-misses L1-icache-load-misses LLC-loads LLC-store-misses dTLB-load-misses iTLB-loads \
        branch-loads branch-load-misses node-prefetches r1a8 cpu-clock task-clock faults cs migrations minor-faults \
        major-faults alignment-faults emulation-faults cgroup-switches";
    for event in events.split(' ') {
        let perf = scratch.command("perf").args(["stat", "-vv", "-e", event, "true"]).run().stderr;
        let attributes = perf.split("perf_event_attr:").nth(1).expect(&perf).split("-----").next().unwrap();
        // perf leaves out what is zero.
        let field = |name| {
            let mut lines = attributes.lines().map(str::split_whitespace);
            lines.find_map(|mut words| words.next().filter(|&word| word == name).and(words.next())).unwrap_or("0")
        };
        let config = u64::from_str_radix(field("config").trim_start_matches("0x"), 16).unwrap();
        let expected = format!("{event}: type {}, config {config:#x}\n", field("type"));
        scratch.heapprof(&["stat", "-v", "-e", event, "true"]).run().expect_success().expect_stderr(&expected);
    }
}

#[test]
fn an_event_that_the_machine_lacks_is_null_and_not_zero() {
    require!("linux-perf");
    if !is_root() {
        return;
    }
    let scratch = Scratch::new();
    let events = "cycles,node-prefetch-misses,page-faults";
    let ours = stat_json(&scratch, &["-e", events, "true"]);
    for (event, theirs) in events.split(',').zip(perf_counts(&scratch, events, "true")) {
        assert_eq!(ours["events"].get(event).unwrap().is_null(), theirs.starts_with('<'), "{event}: {theirs}");
        if theirs == "<not supported>" {
            scratch.heapprof(&["stat", "-e", event, "true"]).run().expect_stderr(&format!("not supported  {event}"));
        }
    }
}

#[test]
fn the_whole_machine_counts_time_in_which_the_command_sleeps() {
    if !is_root() {
        return;
    }
    let scratch = Scratch::new();
    let clock = |arguments: &[&str]| stat_json(&scratch, arguments)["events"]["cpu-clock"].as_u64().unwrap();
    assert!(clock(&["-a", "-e", "cpu-clock", "sleep", "0.3"]) >= 300_000_000);
    assert!(clock(&["-e", "cpu-clock", "sleep", "0.3"]) < 300_000_000);
}

#[test]
fn the_exit_status_and_output_are_the_commands() {
    let scratch = Scratch::new();
    let outcome = scratch.heapprof(&["stat", "--", "sh", "-c", "echo mine; exit 7"]).run().expect_stderr("elapsed");
    assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(7), "mine\n"));
    assert_eq!(scratch.heapprof(&["stat", "sh", "-c", "kill -9 $$"]).run().status.code(), Some(137));
    let missing = scratch.heapprof(&["stat", "./missing"]).run().expect_stderr("cannot run ./missing");
    assert_eq!(missing.status.code(), Some(127));
}

#[test]
fn a_bad_event_is_named_before_the_command_starts() {
    let scratch = Scratch::new();
    for (event, message) in [("cache-mises", "nearest is cache-misses"), ("cycles:z", "modifier `z`"), (",", "empty")] {
        assert!(
            !scratch.heapprof(&["stat", "-e", event, "touch", "ran"]).run().expect_stderr(message).status.success()
        );
    }
    assert!(!scratch.join("ran").exists());
}

#[test]
fn a_refusal_names_its_cause() {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if !is_root() || level.trim().parse::<i32>().unwrap() < 2 {
        return;
    }
    let scratch = Scratch::new();
    for (arguments, cause) in [
        (["-a", "--"], "perf_event_paranoid"),
        (["-e", "context-switches"], "perf_event_paranoid"),
        (["-e", "kmem:kmalloc"], "tracefs"),
    ] {
        let outcome = as_nobody(&scratch).arg("stat").args(arguments).arg("true").run().expect_stderr(cause);
        assert!(!outcome.status.success());
    }
    let outcome = as_nobody(&scratch).args(["stat", "true"]).run().expect_success();
    outcome.expect_stderr("not permitted  context-switches").expect_stderr("peak resident size");
}
