//! Names for code whose file was removed, moved or replaced while it ran, and the reason when there are none.

mod subjects;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use heapprof_format::Profile;
use heapprof_testkit::{Run, Running, Scratch, has_packages_for, held_under, read_profile, say_skipped, wait_until};
use subjects::{finals_in, number_after, parse, request, serve, signal};

const SOURCE: &str = "crates/cli/tests/programs/unpacked_plugin.c";
const EXACT: &str = "lg_prof_sample:0";
const NO_BUILD_ID: &str = "-Wl,--build-id=none";

/// A folder with the host, its plugin and another build of that, and copies of the products that any user can run.
struct Setup {
    scratch: Scratch,
    is_privileged: bool,
}

impl Setup {
    fn unprivileged(flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        fs::set_permissions(scratch.path(), Permissions::from_mode(0o777)).unwrap();
        scratch.compile_as("host", SOURCE, flags);
        scratch.compile_as("plugin.so", SOURCE, &[flags, &["-DPLUGIN", "-shared", "-fPIC"]].concat());
        scratch.compile_as("rebuilt.so", SOURCE, &[flags, &["-DPLUGIN", "-DREBUILT", "-shared", "-fPIC"]].concat());
        for product in [heapprof_testkit::library(), heapprof_testkit::command()] {
            let copy = scratch.join(product.file_name().unwrap());
            fs::hard_link(&product, &copy).or_else(|_| fs::copy(&product, &copy).map(drop)).unwrap();
        }
        Self { scratch, is_privileged: false }
    }

    fn privileged(flags: &[&str]) -> Option<Self> {
        let mut links = fs::read_dir("/proc/self/map_files").unwrap();
        if !links.any(|link| fs::File::open(link.unwrap().path()).is_ok()) {
            say_skipped("following the links in /proc/PID/map_files takes CAP_SYS_ADMIN");
            return None;
        }
        Some(Self { is_privileged: true, ..Self::unprivileged(flags) })
    }

    /// Runs `env` with these words.
    fn command(&self, words: &str) -> Command {
        let mut command = self.scratch.command("setpriv");
        if !self.is_privileged && rustix::process::geteuid().is_root() {
            command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        command.arg("env").args(words.split(' '));
        command
    }

    fn host(&self, conf: &str, steps: &str) -> Command {
        self.command(&format!("LD_PRELOAD=./libheapprof.so PROFILE_CONF={conf} ./host {steps}"))
    }

    fn heapprof(&self, arguments: &str) -> Command {
        self.command(&format!("HEAPPROF_LIBRARY=./libheapprof.so ./heapprof {arguments}"))
    }

    /// The summary and the profile that the library writes.
    fn at_exit(&self, steps: &str) -> (String, Profile) {
        let summary = self.host(EXACT, steps).run().expect_success().stderr;
        (summary, read_profile(&self.scratch.file(".f.pb.gz")))
    }

    fn waiting_host(&self, steps: &str) -> Running {
        let mut host = self.host(EXACT, &format!("{steps} wait")).start();
        host.wait_for_output("waiting");
        host
    }

    fn top_of_running(&self, steps: &str) -> (String, String) {
        let host = self.waiting_host(steps);
        let top = self.heapprof(&format!("top {} --lines", host.pid())).run().expect_success();
        (top.stdout, top.stderr)
    }
}

fn bytes_under(profile: &Profile) -> [i64; 3] {
    ["plugin_entry", "grow_cache", "wrong_name"].map(|function| held_under(profile, function).0)
}

#[track_caller]
fn assert_fully_named(setup: impl Fn() -> Setup, steps: &str) {
    let (summary, profile) = setup().at_exit(steps);
    assert_eq!(bytes_under(&profile), [1024, 1024, 0], "{steps}: {summary}");
    assert!(summary.contains("grow_cache at unpacked_plugin.c:16") && !summary.contains("Names"), "{steps}: {summary}");
    let (table, warnings) = setup().top_of_running(steps);
    assert!(table.contains("grow_cache unpacked_plugin.c:16"), "{steps}: {table}{warnings}");
    assert!(!warnings.contains("unpacked") && !warnings.contains("memfd"), "{steps}: {warnings}");
}

#[test]
fn a_file_that_is_open_moved_or_only_unloaded_gives_every_name_without_privileges() {
    for steps in ["memfd leak", "dev_fd leak unload", "load open remove leak", "load leak move", "load leak unload"] {
        assert_fully_named(|| Setup::unprivileged(&[]), steps);
    }
    assert_fully_named(|| Setup::unprivileged(&[NO_BUILD_ID]), "memfd leak");
    assert_fully_named(|| Setup::unprivileged(&[NO_BUILD_ID]), "load leak unload");
}

#[test]
fn a_removed_or_replaced_file_gives_every_name_with_privileges() {
    if Setup::privileged(&[]).is_none() {
        return;
    }
    for steps in ["load remove leak", "load leak remove", "load leak replace", "memfd close_memfd leak"] {
        assert_fully_named(|| Setup::privileged(&[]).unwrap(), steps);
    }
    assert_fully_named(|| Setup::privileged(&[NO_BUILD_ID]).unwrap(), "load leak replace");
}

#[test]
fn a_file_out_of_reach_gives_the_exported_names_and_the_reason_for_the_rest() {
    for (flag, steps, in_summary, in_report) in [
        ("-g", "load remove leak", "/unpacked.so is gone", "cannot find"),
        ("-g", "load leak remove", "/unpacked.so is gone", "cannot find"),
        ("-g", "memfd close_memfd leak", "a memfd that is closed", "cannot find"),
        ("-g", "load leak replace", "/unpacked.so is now another build", "the build id of"),
        ("-g", "load leak forbid", "/unpacked.so: Permission denied", "no permission to read"),
        ("-s", "load leak", "unpacked.so: it is stripped", "no symbol covers"),
        (NO_BUILD_ID, "load leak replace", "/unpacked.so is now another build", "do not fit this build"),
        ("-Wl,--hash-style=sysv", "load remove leak", "is gone", "cannot find"),
        ("-Wl,-z,noseparate-code", "load remove leak", "is gone", "cannot find"),
        ("-fuse-ld=lld", "load remove leak", "is gone", "cannot find"),
    ] {
        if !has_packages_for(&[flag]) {
            continue;
        }
        let (summary, profile) = Setup::unprivileged(&[flag]).at_exit(steps);
        assert_eq!(bytes_under(&profile), [1024, 0, 0], "{flag} {steps}: {summary}");
        assert_eq!(summary.matches(in_summary).count(), 1, "{flag} {steps}: {summary}");
        assert!(profile.coverage.notes.is_empty() && !summary.contains("missing in libc"), "{summary}");

        let (table, warnings) = Setup::unprivileged(&[flag]).top_of_running(steps);
        assert!(table.contains("plugin_entry") && !table.contains("wrong_name"), "{flag} {steps}: {table}");
        assert_eq!(warnings.matches(in_report).count(), 1, "{flag} {steps}: {warnings}");
    }
}

#[test]
fn a_module_that_was_unloaded_and_replaced_gets_no_names() {
    for flags in [&[][..], &[NO_BUILD_ID]] {
        let (summary, profile) = Setup::unprivileged(flags).at_exit("load leak leak unload replace");
        assert_eq!(bytes_under(&profile), [0, 0, 0], "{summary}");
        assert!(summary.contains("/unpacked.so is now another build"), "{summary}");
    }
}

#[test]
fn a_new_build_at_the_same_path_and_address_does_not_name_the_old_one() {
    for flags in [&[][..], &[NO_BUILD_ID]] {
        let (summary, profile) = Setup::unprivileged(flags).at_exit("load leak leak unload replace reopen leak");
        assert_eq!(bytes_under(&profile), [1024, 1024, 0], "{summary}");
    }
}

#[test]
fn a_module_that_is_in_no_printed_stack_is_not_mentioned() {
    let setup = Setup::unprivileged(&[]);
    let summary = setup.host("lg_prof_sample:0,top:0", "load remove leak").run().expect_stderr("1024 bytes").stderr;
    assert!(!summary.contains("unpacked.so"), "{summary}");
}

#[test]
fn a_process_that_may_not_open_its_own_memory_still_gets_the_exported_names() {
    if !fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0") {
        return say_skipped("the tests run under a seccomp filter");
    }
    let (summary, profile) = Setup::unprivileged(&[]).at_exit("load remove leak undumpable");
    assert_eq!(bytes_under(&profile), [1024, 0, 0], "{summary}");
}

#[test]
fn dump_watch_and_serve_name_a_removed_plugin() {
    let setup = Setup::unprivileged(&[]);
    let host = setup.waiting_host("load remove leak");
    let pid = host.pid();
    setup.heapprof(&format!("dump {pid} -o dump.pb.gz")).run().expect_success().expect_stderr("cannot find");
    assert_eq!(bytes_under(&read_profile(&setup.scratch.join("dump.pb.gz"))), [1024, 0, 0]);
    setup.heapprof(&format!("watch {pid} -n 1 --interval 50ms")).run().expect_stdout("< plugin_entry");
    let (_server, port) = serve(&setup.scratch, &pid.to_string());
    assert_eq!(bytes_under(&parse(&request(port, "GET /debug/pprof/heap").1))[0], 1024);
}

#[test]
fn naming_does_not_fault_while_another_thread_unloads_the_module() {
    let setup = Setup::unprivileged(&[]);
    let mut host = setup.host("lg_prof_sample:0,dump_every:10ms", "reload wait").start();
    host.wait_for_output("waiting");
    wait_until("100 dumps", || setup.scratch.files(".pb.gz").len() >= 100 || host.child.try_wait().unwrap().is_some());
    host.finish().expect_success();
}

/// Runs the host under `heapprof run`, and kills it after `change`. Returns the summary and the profile.
fn killed_after(setup: &Setup, command: &str, change: &str) -> (String, Profile) {
    let mut run = setup.heapprof(&format!("run -o out/ --conf {EXACT} {command} load leak wait")).start();
    run.wait_for_output("waiting");
    let has_plugin = |link: fs::DirEntry| fs::read_link(link.path()).is_ok_and(|file| file.ends_with("unpacked.so"));
    wait_until("the plugin to be kept", || {
        fs::read_dir(format!("/proc/{}/fd", run.pid())).unwrap().flatten().any(has_plugin)
    });
    setup.scratch.command("sh").args(["-ec", change]).run().expect_success();
    signal(number_after(&run.stdout(), "waiting "), "KILL");
    let summary = run.finish().expect_stderr("was killed by SIGKILL").stderr;
    (summary, finals_in(&setup.scratch.join("out")).remove(0))
}

#[test]
fn run_names_a_killed_process_whose_files_were_replaced_or_removed() {
    let replace = "cp rebuilt.so other; mv other host; mv rebuilt.so unpacked.so";
    for (flag, command, change) in [
        ("-g", "./host", replace),
        ("-g", "env ./host", "rm host unpacked.so"),
        ("-g", "env ./host", "mv host host.old; mv unpacked.so unpacked.old"),
        (NO_BUILD_ID, "env ./host", replace),
    ] {
        let (summary, profile) = killed_after(&Setup::unprivileged(&[flag]), command, change);
        assert_eq!((bytes_under(&profile), held_under(&profile, "leak_here").0), ([1024, 1024, 0], 1024), "{summary}");
        assert!(summary.contains("grow_cache at unpacked_plugin.c:16") && !summary.contains("Names"), "{summary}");
    }
}

#[test]
fn run_says_why_a_file_that_was_overwritten_in_place_gives_no_names() {
    let (summary, profile) = killed_after(&Setup::unprivileged(&[]), "./host", "cat rebuilt.so > unpacked.so");
    assert_eq!(bytes_under(&profile), [0, 0, 0]);
    assert!(summary.contains("/unpacked.so is now another build"), "{summary}");
}

#[test]
fn run_names_a_program_that_removes_itself_and_dies_at_once() {
    let setup = Setup::unprivileged(&[]);
    let mut run = setup.heapprof(&format!("run --conf {EXACT} ./host load leak remove_self die"));
    run.run().expect_stderr("leak_here at unpacked_plugin.c");
}
