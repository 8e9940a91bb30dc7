//! `disk_limit`: a run's dumps stay within it, over all its processes, and no other file is touched.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use heapprof_testkit::{Run, Running, Scratch, read_profile, wait_until};

const DUMP_EACH_ROUND: &str = "lg_prof_sample:0,lg_prof_interval:20,prof_prefix:out/,prof_leak:false,format:pprof";
const KINDS: [&str; 4] = ["fork", "chdir", "exec", "setuid"];

/// A scratch folder with the program, and an `out/` that a worker of any user can write to.
fn prepared() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/service/workers.c", &[]);
    fs::create_dir(scratch.join("out")).unwrap();
    for folder in ["", "out"] {
        fs::set_permissions(scratch.join(folder), Permissions::from_mode(0o777)).unwrap();
    }
    scratch
}

fn start(scratch: &Scratch, conf: &str, rounds: u32, kinds: &[&str]) -> Running {
    scratch.profiled("./workers", &format!("{DUMP_EACH_ROUND},{conf}")).arg(rounds.to_string()).args(kinds).start()
}

/// Waits until the workers have finished their rounds this many times between them, and returns their pids.
fn wait_for_workers(program: &Running, count: usize) -> Vec<u32> {
    wait_until("the workers", || program.stdout().matches('\n').count() >= count);
    program.stdout().lines().map(|line| line.parse().unwrap()).collect()
}

fn repeat_rounds(program: &Running) {
    program.child.stdin.as_ref().unwrap().write_all(b".").unwrap();
}

fn files(scratch: &Scratch) -> Vec<PathBuf> {
    fs::read_dir(scratch.join("out")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The size of all that is in `out/`, with the index.
fn bytes(scratch: &Scratch) -> u64 {
    files(scratch).iter().filter_map(|path| path.symlink_metadata().ok()).map(|status| status.len()).sum()
}

/// The sequence numbers of one process's files, in order.
fn numbers(scratch: &Scratch, pid: u32, extension: &str) -> Vec<u32> {
    let number = |path: &PathBuf| {
        let name = path.file_name()?.to_str()?.strip_prefix(&format!("heapprof.{pid}."))?.strip_suffix(extension)?;
        name.split('.').next()?.parse().ok()
    };
    let mut numbers: Vec<_> = files(scratch).iter().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

#[allow(unsafe_code)]
fn signal(pid: u32, signal: i32) {
    // SAFETY: kill takes no pointers.
    unsafe { libc::kill(pid as i32, signal) };
}

#[test]
fn workers_of_every_kind_share_the_limit_and_are_thinned_evenly() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:200K,format:both", 200, &KINDS);
    for pid in wait_for_workers(&program, KINDS.len()) {
        let kept = numbers(&scratch, pid, ".pb.gz");
        assert_eq!(kept, numbers(&scratch, pid, ".heap"));
        assert!(kept.len() > 10 && (kept[0], kept[kept.len() - 1]) == (0, 199), "{kept:?}");
        let widest = kept.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        assert!(widest <= 3 * 200 / kept.len() as u32, "{kept:?}");
    }
    assert!((170 << 10..=200 << 10).contains(&bytes(&scratch)), "{}", bytes(&scratch));
    assert_eq!(program.finish().expect_success().stderr, "");
    assert!(bytes(&scratch) <= 200 << 10);
    scratch.heapprof(&["growth", "out"]).run().expect_success();
}

#[test]
fn nothing_is_removed_below_the_limit_and_a_lone_process_leaves_no_index() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:1M", 50, &[]);
    let pid = program.pid();
    program.finish().expect_success();
    assert_eq!(numbers(&scratch, pid, ".pb.gz"), Vec::from_iter(0..=50));
    assert_eq!(files(&scratch).len(), 51);
}

#[test]
fn if_the_first_and_last_alone_are_too_much_they_stay_and_one_line_says_so() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:1K", 20, &KINDS);
    for pid in wait_for_workers(&program, KINDS.len()) {
        assert_eq!(numbers(&scratch, pid, ".pb.gz"), [0, 19]);
    }
    let outcome = program.finish().expect_success().expect_stderr("over the disk_limit of 1.0 KiB: each running");
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
}

#[test]
fn no_file_is_touched_that_the_run_did_not_write_as_it_is() {
    let scratch = prepared();
    let other_run = start(&scratch, "disk_limit:1M", 30, &[]);
    let program = start(&scratch, "disk_limit:30K", 10, &[]);
    let (other_pid, pid) = (wait_for_workers(&other_run, 1)[0], wait_for_workers(&program, 1)[0]);
    let path = |name: &str| scratch.join(format!("out/heapprof.{pid}.{name}"));
    fs::copy(path("1.i1.pb.gz"), path("1.i1.pb.gz.saved")).unwrap();
    fs::copy(path("1.i1.pb.gz"), path("1.i9.pb.gz")).unwrap();
    fs::rename(path("2.i2.pb.gz"), path("2.m0.pb.gz")).unwrap();
    // One is replaced by a file of the same size, one is written over, and one becomes a link.
    let same_size = |name| vec![b'x'; path(name).metadata().unwrap().len() as usize];
    fs::write(path("new"), same_size("3.i3.pb.gz")).and_then(|()| fs::rename(path("new"), path("3.i3.pb.gz"))).unwrap();
    fs::write(path("5.i5.pb.gz"), "notes").unwrap();
    fs::remove_file(path("7.i7.pb.gz")).unwrap();
    std::os::unix::fs::symlink(path("1.i9.pb.gz"), path("7.i7.pb.gz")).unwrap();
    let names = ["1.i1.pb.gz.saved", "1.i9.pb.gz", "2.m0.pb.gz", "3.i3.pb.gz", "5.i5.pb.gz", "7.i7.pb.gz"];
    let before = names.map(|name| fs::read(path(name)).unwrap());

    (0..60).for_each(|_| repeat_rounds(&program));
    assert_eq!(program.finish().expect_success().stderr, "");
    assert_eq!(names.map(|name| fs::read(path(name)).unwrap()), before);
    assert!(!path("1.i1.pb.gz").exists() && numbers(&scratch, pid, ".pb.gz").len() < 70);
    assert_eq!(numbers(&scratch, other_pid, ".pb.gz"), Vec::from_iter(0..30));
}

#[test]
fn workers_that_are_killed_or_stopped_while_dumping_hold_up_no_other() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:60K", 40, &["fork"; 8]);
    let pids = wait_for_workers(&program, 8);
    (0..32).for_each(|_| repeat_rounds(&program));
    for (index, &pid) in pids[2..].iter().enumerate() {
        wait_for_workers(&program, 8 + index);
        signal(pid, if index % 2 == 0 { libc::SIGKILL } else { libc::SIGSTOP });
    }
    // Each of the six may have taken a byte with it.
    wait_for_workers(&program, 8 + 32 - 6);
    pids[2..].iter().for_each(|&pid| signal(pid, libc::SIGKILL));
    assert_eq!(program.finish().expect_success().stderr, "");
    assert!((45 << 10..=60 << 10).contains(&bytes(&scratch)), "{}", bytes(&scratch));
    files(&scratch).iter().filter(|path| path.extension().unwrap() == "gz").for_each(|path| _ = read_profile(path));
}

#[test]
fn processes_that_have_ended_do_not_crowd_out_a_running_one() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:80K", 3, &[&["brief"; 100][..], &["fork"]].concat());
    let pids = wait_for_workers(&program, 101);
    (0..50).for_each(|_| repeat_rounds(&program));
    wait_for_workers(&program, 151);
    assert!(bytes(&scratch) <= 80 << 10);
    assert!(numbers(&scratch, pids[100], ".pb.gz").len() > 10);
    assert_eq!(numbers(&scratch, pids[99], ".f.pb.gz"), [3]);
    assert_eq!(program.finish().expect_success().stderr, "");
}

#[test]
fn a_daemon_counts_the_profile_of_the_process_that_started_it() {
    let scratch = prepared();
    let mut program = start(&scratch, "disk_limit:40K", 100, &["daemon"]);
    let input = program.child.stdin.take();
    wait_until("the first process's end", || program.child.try_wait().unwrap().is_some());
    let first_profile = scratch.join(format!("out/heapprof.{}.0.f.pb.gz", program.pid()));
    fs::File::options().write(true).open(&first_profile).unwrap().set_len(20 << 10).unwrap();
    program.child.stdin = input;
    repeat_rounds(&program);
    wait_for_workers(&program, 1);
    assert!(first_profile.exists() && bytes(&scratch) <= 40 << 10, "{}", bytes(&scratch));
}

#[test]
fn the_limit_holds_under_run_where_other_users_cannot_list_the_folder() {
    let scratch = prepared();
    fs::remove_dir(scratch.join("out")).unwrap();
    let conf = format!("{DUMP_EACH_ROUND},preset:service,disk_limit:60K,children_min:512K");
    let mut run = scratch.heapprof(&["run", "--conf", &conf, "--", "./workers", "100"]);
    let outcome = run.args(KINDS).run().expect_success();
    assert!((45 << 10..=60 << 10).contains(&bytes(&scratch)), "{}\n{}", bytes(&scratch), outcome.stderr);
    outcome.expect_stderr("these 5 profiles");
}

#[test]
fn a_gate_still_finds_the_final_profile_of_every_process() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:2K,prof_leak_error:true", 2, &["brief"; 20]);
    let pids = wait_for_workers(&program, 20);
    program.finish().expect_success().expect_stderr("prof_leak_error needs every final one");
    assert!(pids.iter().all(|&pid| numbers(&scratch, pid, ".pb.gz") == [2]));
}

#[test]
fn files_with_the_names_of_gperftools_are_thinned_too() {
    let scratch = prepared();
    let mut command = scratch.profiled("./workers", "disk_limit:40K,lg_prof_sample:0,lg_prof_interval:20");
    command.env("HEAPPROFILE", "out/old").args(["100", "fork"]).run().expect_success();
    assert!((30 << 10..=40 << 10).contains(&bytes(&scratch)), "{}", bytes(&scratch));
}

#[test]
fn entries_of_the_index_that_somebody_else_wrote_remove_nothing() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:30K", 10, &[]);
    let pid = wait_for_workers(&program, 1)[0];
    // Each entry still names its file, and now claims another size.
    let index = files(&scratch).into_iter().find(|path| path.extension().unwrap() == "index").unwrap();
    let mut entries = fs::read(&index).unwrap();
    entries.chunks_mut(104).skip(2).for_each(|entry| entry[20] ^= 1);
    fs::write(&index, [&entries[..], b"and half an entry"].concat()).unwrap();

    (0..30).for_each(|_| repeat_rounds(&program));
    assert_eq!(program.finish().expect_success().stderr, "");
    let kept = numbers(&scratch, pid, ".pb.gz");
    assert!(kept.starts_with(&Vec::from_iter(0..=10)) && kept.len() < 70, "{kept:?}");
}

#[test]
fn a_daemon_counts_the_dumps_of_a_first_process_that_ignored_its_children() {
    for kind in ["SIG_IGN", "SA_NOCLDWAIT"] {
        let scratch = prepared();
        let mut program = start(&scratch, "disk_limit:40K,children_min:512K", 100, &[kind]);
        let input = program.child.stdin.take();
        wait_until("the first process's end", || program.child.try_wait().unwrap().is_some());
        program.child.stdin = input;
        repeat_rounds(&program);
        wait_for_workers(&program, 1);
        assert!((30 << 10..=40 << 10).contains(&bytes(&scratch)), "{kind}: {}", bytes(&scratch));
    }
}

#[test]
#[allow(unsafe_code)]
fn an_index_that_another_program_has_locked_is_soon_given_up() {
    let scratch = prepared();
    let program = start(&scratch, "disk_limit:1M", 2, &[]);
    let pid = wait_for_workers(&program, 1)[0];
    let index = files(&scratch).into_iter().find(|path| path.extension().unwrap() == "index").unwrap();
    let index = fs::File::options().write(true).open(index).unwrap();
    // SAFETY: lockf takes no pointers.
    assert_eq!(unsafe { libc::lockf(index.as_raw_fd(), libc::F_LOCK, 0) }, 0);

    repeat_rounds(&program);
    program.finish().expect_success().expect_stderr("disk_limit may be exceeded").expect_stderr("busy");
    assert_eq!(numbers(&scratch, pid, ".pb.gz"), [0, 1, 2, 3, 4]);
}
