//! Dumps of a running program: as it allocates, on a period and on a signal.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use heapprof_format::{Profile, types};
use heapprof_testkit::{Run, Running, Scratch, held_under, read_profile, total_under, wait_until};

const GROW: &str = "tests/programs/dumps/grow.c";
const IDLE: &str = "tests/programs/dumps/idle.c";

/// A process's dumps of one kind, in order. Their numbers must have no gap.
fn dumps(scratch: &Scratch, pid: u32, kind: &str) -> Vec<Profile> {
    let of_kind = |path: &Path| {
        let name = path.file_name()?.to_str()?.strip_prefix(&format!("heapprof.{pid}."))?.strip_suffix(".pb.gz")?;
        Some((name.split_once('.')?.1.strip_prefix(kind)?.parse::<usize>().ok()?, read_profile(path)))
    };
    let mut found: Vec<_> = scratch.files(".pb.gz").iter().filter_map(|path| of_kind(path)).collect();
    found.sort_by_key(|&(number, _)| number);
    assert!(found.iter().map(|&(number, _)| number).eq(0..found.len()), "{:?}", scratch.files(""));
    found.into_iter().map(|(_, profile)| profile).collect()
}

fn grown(conf: &str, arguments: &[&str]) -> (Scratch, u32, heapprof_testkit::Outcome) {
    let scratch = Scratch::new();
    let running = scratch.profiled(scratch.compile(GROW, &[]), conf).args(arguments).start();
    let pid = running.pid();
    (scratch, pid, running.finish())
}

fn held(dumps: &[Profile], function: &str) -> Vec<i64> {
    dumps.iter().map(|dump| held_under(dump, function).0).collect()
}

#[test]
fn an_interval_dump_comes_at_the_allocation_that_completes_it_in_parent_and_child() {
    let (scratch, pid, outcome) = grown("lg_prof_sample:0,lg_prof_interval:20", &["3200", "1000", "fork"]);
    for pid in [pid, outcome.expect_success().stdout.parse().unwrap()] {
        assert_eq!(held(&dumps(&scratch, pid, "i"), "grow"), [1_049_000, 2_098_000, 3_146_000]);
        for name in ["0.i0.heap", "2.i2.pb.gz", "3.f.heap"] {
            assert!(scratch.join(format!("heapprof.{pid}.{name}")).exists(), "{name}");
        }
    }
}

#[test]
fn an_interval_counts_what_samples_stand_for_and_what_was_freed() {
    let (scratch, pid, outcome) = grown("lg_prof_sample:16,lg_prof_interval:128M,seed:1", &["600000", "1000", "free"]);
    outcome.expect_success();
    let allocated = |dump: &Profile| total_under(dump, types::ALLOC_SPACE, "pass_through") >> 20;
    assert_eq!(dumps(&scratch, pid, "i").iter().map(allocated).collect::<Vec<_>>(), [128, 256, 384, 512]);
}

#[test]
fn threads_get_every_interval_dump_and_lose_no_sample_to_one_anothers() {
    let (scratch, pid, outcome) = grown("lg_prof_sample:0,lg_prof_interval:22", &["1000", "1000", "threads"]);
    outcome.expect_success();
    let allocated = |dump: &Profile| total_under(dump, types::ALLOC_SPACE, "pass_through");
    let series: Vec<_> = dumps(&scratch, pid, "i").iter().map(allocated).collect();
    // A round is shorter than the interval, so no dump falls due while another is written, and none is left out.
    let (interval, round) = (1 << 22, 4_000_000);
    // Each of the four threads may notice up to 64 KiB late that a dump is due.
    let lag = 4 * (64 << 10);
    assert_eq!(series.len() as i64, 50 * round / interval, "{series:?}");
    for (number, &bytes) in (1..).zip(&series) {
        let due = number * interval;
        // What libc allocates for the threads counts towards the interval too, as do blocks that are being recorded.
        let from_due_to_end_of_round = due - 10_000..=((due + lag) / round + 1) * round;
        assert!(from_due_to_end_of_round.contains(&bytes), "dump {number} of {series:?}");
    }
    assert_eq!(allocated(&read_profile(&scratch.file(".f.pb.gz"))), 200_000_000);
}

#[test]
fn high_water_dumps_are_a_tenth_apart_and_need_growth() {
    let (scratch, pid, outcome) = grown("lg_prof_sample:0,prof_gdump:true", &["110", "1000"]);
    outcome.expect_success();
    assert_eq!(held(&dumps(&scratch, pid, "u"), "grow"), [66_000, 73_000, 81_000, 90_000, 99_000, 109_000]);
    let (scratch, pid, outcome) = grown("lg_prof_sample:0,prof_gdump:true", &["100", "100000", "free"]);
    outcome.expect_success();
    assert_eq!(held(&dumps(&scratch, pid, "u"), "pass_through"), [100_000]);
}

#[test]
fn failing_dumps_are_reported_ever_more_rarely() {
    let conf = "lg_prof_sample:0,lg_prof_interval:10,prof_prefix:grow/x,prof_final:false,prof_leak:false";
    let stderr = grown(conf, &["150", "1024"]).2.expect_success().stderr;
    let lines: Vec<_> = stderr.lines().collect();
    assert!(lines.len() == 3 && lines.iter().all(|line| line.contains("Not a directory")), "{stderr}");
    assert!(lines[2].ends_with("100 dumps have failed so far"), "{stderr}");
}

#[test]
fn a_killed_programs_table_has_its_resident_size() {
    let (scratch, _, outcome) = grown("persist:true,lg_prof_sample:16,seed:1", &["10000", "10000", "kill"]);
    assert_eq!(outcome.status.signal(), Some(libc::SIGKILL));
    let resident = read_profile(&scratch.file(".live")).origin.resident_bytes.unwrap();
    assert!((90_000_000..130_000_000).contains(&resident), "{resident}");
}

/// Starts `idle.c`, and also returns the pid of the process that idles.
fn idling(scratch: &Scratch, conf: &str, mode: &str) -> (Running, u32) {
    let mut running = scratch.profiled(scratch.compile(IDLE, &[]), conf).arg(mode).start();
    running.wait_for_output("ready");
    let pid = running.stdout().split(' ').next().unwrap().parse().unwrap();
    (running, pid)
}

fn threads_of(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count()
}

#[test]
fn only_a_period_or_a_signal_starts_a_thread() {
    let scratch = Scratch::new();
    let others = "lg_prof_interval:20,prof_gdump:true,persist:true,stats_print:true";
    for (conf, threads) in [(others, 1), ("dump_every:1h,dump_signal:USR2", 2), ("dump_every:1h,prof:false", 1)] {
        let (running, pid) = idling(&scratch, conf, "plain");
        assert_eq!(threads_of(pid), threads, "{conf}");
        running.finish().expect_success();
    }
}

#[test]
fn an_idle_program_dumps_on_a_period_and_so_does_its_fork_child() {
    for mode in ["plain", "forks"] {
        let scratch = Scratch::new();
        let (running, pid) = idling(&scratch, "dump_every:50ms,format:pprof", mode);
        let total = |dump: &Profile| dump.total(dump.column(types::ALLOC_SPACE).unwrap());
        let is_full = |path: &&std::path::PathBuf| {
            let dump = read_profile(path);
            dump.origin.pid == Some(pid) && total(&dump) > 0
        };
        wait_until("three dumps", || scratch.files(".pb.gz").iter().filter(is_full).count() >= 3);
        running.finish().expect_success();
        // Nothing of the helper thread's own is in it.
        assert_eq!(dumps(&scratch, pid, "i").last().map(total), Some(1000), "{mode}");
    }
}

#[test]
fn each_signal_dumps_without_failing_a_read_even_if_it_is_blocked() {
    for mode in ["plain", "blocks", "forks", "leaves"] {
        let scratch = Scratch::new();
        let (running, pid) = idling(&scratch, "dump_signal:SIGUSR2", mode);
        for count in 1..=3 {
            scratch.command("sh").args(["-c", &format!("kill -USR2 {pid}")]).run().expect_success();
            wait_until("a dump", || scratch.files(".heap").len() >= count);
        }
        running.finish().expect_success();
        assert_eq!(held(&dumps(&scratch, pid, "m"), "hold"), [1000; 3], "{mode}");
    }
}

#[test]
fn a_program_that_handles_the_signal_gets_it() {
    for mode in ["handles", "handles and blocks"] {
        let scratch = Scratch::new();
        let (mut running, pid) = idling(&scratch, "dump_signal:12", mode);
        running.signal(libc::SIGUSR2);
        if mode.contains("blocks") {
            running.wait_for_output("The program uses signal 12 itself");
        }
        running.finish().expect_success();
        assert_eq!(dumps(&scratch, pid, "m").len(), 0, "{mode}");
    }
}

#[test]
fn the_process_ends_with_its_last_own_thread() {
    for mode in ["leaves", "forks and leaves"] {
        let scratch = Scratch::new();
        let (running, _) = idling(&scratch, "dump_every:1h", mode);
        running.finish().expect_success().expect_stdout("exited").expect_stderr("Leak summary: 1000 bytes");
    }
    assert_eq!(idling(&Scratch::new(), "dump_signal:USR2", "raw exit").0.finish().status.code(), Some(7));
}

#[test]
fn the_helper_thread_works_outside_a_sandbox_and_is_not_punished_inside_one() {
    let scratch = Scratch::new();
    let (running, _) = idling(&scratch, "dump_every:20ms,dump_signal:USR2", "no files");
    running.signal(libc::SIGUSR2);
    wait_until("a dump", || !scratch.files(".m0.heap").is_empty());
    running.finish().expect_success();

    let (running, _) = idling(&scratch, "dump_every:1h", "no threads, and forks");
    running.finish().expect_success().expect_stderr("no timed or signalled dumps: cannot start a thread");

    let (running, pid) = idling(&scratch, "dump_every:1h,dump_signal:USR2", "no sleep");
    running.signal(libc::SIGUSR2);
    wait_until("the thread's end", || threads_of(pid) == 1);
    running.finish().expect_success();
}
