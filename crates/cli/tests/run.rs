//! `heapprof run`: statuses, signals, and the profiles of processes that could not write their own.

mod machine;
mod subjects;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use heapprof_format::Profile;
use heapprof_testkit::{Run, Scratch, read_profile, total_under, wait_until};
use machine::{NOBODY, is_root};
use subjects::{Holder, compile, files_in, finals_in, number_after, only_child_of, signal};

fn left_under(profiles: &[Profile], function: &str) -> i64 {
    profiles.iter().map(|profile| total_under(profile, "inuse_space", function)).sum()
}

fn start_holder(scratch: &Scratch) -> (Holder, PathBuf) {
    let holder = Holder::by(scratch.heapprof(&["run", "--"]).arg(compile(scratch, "holder")));
    let folder = scratch.join(format!("heapprof.{}", holder.pid));
    (holder, folder)
}

#[test]
fn a_program_gets_one_summary_and_one_folder() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/two_blocks.cpp", &[]);
    let outcome = scratch.heapprof(&["run", "--", "./two_blocks"]).env("HEAPPROF_ROOT", "stale").run().expect_success();
    assert_eq!(outcome.stdout, "stdio\niostream\n");
    assert_eq!(outcome.stderr.matches("Leak summary").count(), 1);
    let outcome = outcome.expect_stderr("Leak summary: 1056 bytes, 2 objects, 2 contexts").expect_stderr("leak_here");
    let folder = scratch.join(format!("heapprof.{}", number_after(&outcome.stderr, "The profile is in heapprof.")));
    assert_eq!((scratch.files("").len(), files_in(&folder, "").len()), (2, 2));
    assert_eq!(left_under(&finals_in(&folder), "leak_here"), 1056);
    assert_eq!(folder.metadata().unwrap().mode() & 0o1002, 0);
}

#[test]
fn the_exit_status_is_the_commands() {
    let scratch = Scratch::new();
    assert_eq!(scratch.heapprof(&["run", "-o", "out/", "sh", "-c", "exit 7"]).run().status.code(), Some(7));
    let missing = scratch.heapprof(&["run", "./missing"]).run().expect_stderr("cannot run ./missing");
    assert_eq!((missing.status.code(), scratch.files("").len()), (Some(127), 1));
    fs::write(scratch.join("file"), "").unwrap();
    scratch.heapprof(&["run", "-o", "file/x", "touch", "ran"]).run().expect_stderr("cannot write profiles to file");
    assert!(!scratch.join("ran").exists());
}

#[test]
fn ignored_and_blocked_signals_are_as_they_would_be_without_run() {
    let scratch = Scratch::new();
    for set_up in [&[][..], &["--ignore-signal=PIPE,HUP,INT,CHLD", "--block-signal=USR1"]] {
        let masks = |through: &[PathBuf]| {
            let mut env = scratch.command("env");
            env.args(set_up).args(through).args(["grep", "^Sig[BI]", "/proc/self/status"]).run().expect_success().stdout
        };
        assert_eq!(masks(&[heapprof_testkit::command(), "run".into()]), masks(&[]));
    }
}

#[test]
fn the_summary_comes_after_a_signal_a_crash_or_sigkill() {
    let scratch = Scratch::new();
    for name in ["SIGINT", "SIGTERM", "SIGABRT", "SIGKILL"] {
        let (mut holder, folder) = start_holder(&scratch);
        match name {
            "SIGABRT" => holder.send('a'),
            "SIGKILL" => signal(only_child_of(holder.running.pid()), "KILL"),
            _ => signal(holder.running.pid(), &name[3..]),
        }
        holder.running.wait_for_output("The profile is in");
        let outcome = holder.running.finish().expect_stderr("Leak summary: 1000000 bytes, 200 objects, 1 context");
        let status =
            outcome.expect_stderr(&format!("killed by {name}")).expect_stderr("hold_blocks at holder.c:7").status;
        match name {
            "SIGINT" => assert_eq!(status.signal(), Some(libc::SIGINT)),
            "SIGTERM" => assert_eq!(status.signal(), Some(libc::SIGTERM)),
            "SIGABRT" => assert_eq!(status.code(), Some(134)),
            _ => assert_eq!(status.code(), Some(137)),
        }
        assert_eq!(left_under(&finals_in(&folder), "hold_blocks"), 1_000_000);
        assert!(files_in(&folder, ".live").is_empty());
    }
}

#[test]
fn a_program_that_was_replaced_by_exec_leaves_no_profile() {
    let scratch = Scratch::new();
    let (mut holder, folder) = start_holder(&scratch);
    holder.step('x');
    holder.running.finish().expect_success();
    assert_eq!((finals_in(&folder).len(), files_in(&folder, ".live").len()), (1, 0));
}

#[test]
fn children_that_were_killed_or_changed_user_are_collected() {
    let scratch = Scratch::new();
    compile(&scratch, "family");
    for (way, end) in [("kill", "killed   family kill"), ("user", "exited   family user")] {
        if way == "user" && !is_root() {
            continue;
        }
        let outcome = scratch.heapprof(&["run", "-o", &format!("{way}/p"), "./family", way]).run().expect_success();
        assert_eq!(outcome.expect_stderr(end).expect_stderr("6.8 KiB").stderr.matches("Leak summary").count(), 1);
        assert_eq!(left_under(&finals_in(&scratch.join(way)), "leak_in_child"), 7000);
        assert!(files_in(&scratch.join(way), ".live").is_empty());
    }
}

#[test]
fn a_descendant_that_changes_user_and_then_starts_a_program_is_profiled() {
    let scratch = Scratch::new();
    if !is_root() {
        return;
    }
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    let private = Scratch::new();
    fs::set_permissions(private.path(), Permissions::from_mode(0o700)).unwrap();
    fs::copy(heapprof_testkit::library(), private.join("libheapprof.so")).unwrap();
    compile(&scratch, "family");
    let mut run = scratch.heapprof(&["run", "-o", "out/", "setpriv", "--reuid=65534", "env", "./family", "kill"]);
    run.env("HEAPPROF_LIBRARY", private.join("libheapprof.so")).env("XDG_CACHE_HOME", scratch.join("cache"));
    assert!(!run.run().expect_success().stderr.contains("cannot be preloaded"));
    assert_eq!(left_under(&finals_in(&scratch.join("out")), "leak_in_child"), 7000);
}

#[test]
fn a_daemon_is_waited_for_until_the_user_insists() {
    let scratch = Scratch::new();
    compile(&scratch, "family");
    let start = |folder| {
        let mut run = scratch.heapprof(&["run", "-o", folder, "./family", "daemon"]).start();
        run.wait_for_output("Waiting for family (pid");
        run.wait_for_output("daemon ");
        run
    };
    start("ended/").finish().expect_success().expect_stderr("exited   family daemon");
    assert_eq!(left_under(&finals_in(&scratch.join("ended")), "leak_in_child"), 7000);

    let mut run = start("left/");
    run.signal(libc::SIGINT);
    run.wait_for_output("Ctrl-C again");
    run.signal(libc::SIGINT);
    run.wait_for_output("running  family daemon");
    let daemon = number_after(&run.stdout(), "daemon ");
    run.wait_for_output("heapprof top left/");
    let dump = read_profile(&files_in(&scratch.join("left"), ".m0.pb.gz")[0]);
    assert_eq!(
        (total_under(&dump, "inuse_space", "leak_in_child"), files_in(&scratch.join("left"), ".live").len()),
        (7000, 1)
    );
    signal(daemon, "KILL");
    run.finish().expect_success();
}

#[test]
fn a_restart_with_the_same_pid_loses_no_earlier_table() {
    let scratch = Scratch::new();
    if !is_root() {
        return;
    }
    compile(&scratch, "holder");
    let start = || {
        let mut unshare = scratch.command("unshare");
        unshare.args(["--pid", "--fork", "--mount-proc"]).arg(heapprof_testkit::command());
        Holder::by(unshare.args(["run", "./holder"]))
    };
    // The whole container is killed, `run` included.
    let mut first = start();
    first.step('g');
    signal(only_child_of(first.running.pid()), "KILL");
    // The holder would exit, and remove its table, if its input were closed before the kernel had killed it.
    wait_until("the container's end", || first.running.child.try_wait().unwrap().is_some());
    first.running.finish();
    let folder = scratch.join("heapprof.1");
    let table = files_in(&folder, ".live").remove(0);
    for _ in 0..2 {
        let mut next = start();
        next.send('a');
        next.running.finish().expect_stderr("Leak summary: 1000000 bytes").expect_stderr("The profile is in");
    }
    assert_eq!(total_under(&subjects::dump(&scratch, table.to_str().unwrap()), "inuse_space", "grow_cache"), 300_000);
    assert_eq!(left_under(&finals_in(&folder), "hold_blocks"), 2_000_000);
}

#[test]
fn the_users_own_preload_and_settings_are_kept() {
    let scratch = Scratch::new();
    let mut run = scratch.heapprof(&["run", "--conf", "FORMAT = pprof", "--conf=prof_leak:no", "--", "sh", "-c"]);
    run.arg("echo $LD_PRELOAD; kill -9 $$").env("PROFILE_CONF", r"format:heap, prof_prefix:a\,b\\c/my app");
    let outcome = run.env("LD_PRELOAD", "libm.so.6").run().expect_stdout("libheapprof.so:libm.so.6\n");
    assert!(!outcome.stderr.contains("Leak summary"), "{}", outcome.stderr);
    let files = files_in(&scratch.join(r"a,b\c"), "");
    assert!(files.len() == 1 && files[0].to_str().unwrap().ends_with(".f.pb.gz"), "{files:?}");
    assert!(files[0].file_name().unwrap().to_str().unwrap().starts_with("my app."));
}

#[test]
fn a_static_or_setuid_program_is_named_and_still_runs() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/two_blocks.cpp", &["-static"]);
    fs::write(scratch.join("script"), format!("#! {} -x\n", program.display())).unwrap();
    scratch.command("chmod").args(["+x", "script"]).run().expect_success();
    for name in ["./two_blocks", "./script"] {
        let outcome = scratch.heapprof(&["run", name]).run().expect_success().expect_stdout("iostream");
        outcome.expect_stderr("two_blocks cannot be profiled: it is statically linked");
    }
    let gate = scratch.heapprof(&["run", "--conf", "prof_leak_error:true", "./two_blocks"]).run();
    assert_eq!(gate.expect_stderr("no process left a profile").status.code(), Some(1));
    scratch.heapprof(&["run", "env", "./two_blocks"]).run().expect_success().expect_stderr("left no profile");
    assert_eq!(scratch.files("").len(), 2);

    if is_root() {
        let program = scratch.compile("tests/programs/two_blocks.cpp", &[]);
        chown(&program, Some(NOBODY), None).unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
        // The bit has no effect on a file system that is mounted nosuid.
        let stderr = scratch.heapprof(&["run", "./two_blocks"]).run().expect_success().stderr;
        assert_ne!(stderr.contains("it is setuid"), stderr.contains("Leak summary"), "{stderr}");
    }
}

#[test]
fn a_descendant_that_loses_memory_fails_the_leak_gate() {
    let scratch = Scratch::new();
    compile(&scratch, "family");
    let run = |conf, way| scratch.heapprof(&["run", "--leak-check", "--conf", conf, "./family", way]).run();
    run("prof_leak_error:true", "clean").expect_success();
    run("prof_leak_error:true,format:heap,prof_final:false", "clean").expect_success();
    run("prof_leak_error:false", "leak").expect_success().expect_stderr("LOST");
    assert_eq!(run("prof_leak_error:true", "leak").expect_stderr("lost 7000 bytes").status.code(), Some(1));
    run("prof_leak_error:true", "kill").expect_success().expect_stderr("1 of 2 processes could not be checked");
}
