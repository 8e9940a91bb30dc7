//! Messages name the true cause, in the place where the user looks for it.

mod subjects;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use flate2::{Compression, write::GzEncoder};
use heapprof_testkit::{Outcome, Run, Scratch, command, library, read_profile, wait_until};
use subjects::{Holder, compile, files_in, number_after, request};

const NO_TIMERS: &str = "Some threads lack CPU samples";

/// Runs a script as root of its own mounts, with the command as `$1` and the library as `$2`.
fn with_own_mounts(scratch: &Scratch, script: &str) -> Outcome {
    let mut unshare = scratch.command("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-ec", script, "sh"]).args([command(), library()]);
    unshare.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").run()
}

#[test]
fn run_on_a_full_disk_blames_the_disk() {
    let scratch = Scratch::new();
    let script = "mkdir disk; mount -t tmpfs -o size=8k none disk; head -c 8192 /dev/zero > disk/filler
                  \"$1\" run -o disk/ true";
    let outcome = with_own_mounts(&scratch, script).expect_success();
    let last = outcome.stderr.lines().last().unwrap();
    assert!(last.contains("left no profile") && last.contains("disk fails: No space left"), "{outcome:?}");

    let mut limited = scratch.command("sh");
    limited.args(["-c", "(ulimit -f 0; \"$0\" run true) 2>&1 | cat"]).arg(command());
    limited.run().expect_stdout("`ulimit -f` allows a file only 0 bytes");
}

#[test]
fn run_into_a_chroot_says_what_must_be_there() {
    let scratch = Scratch::new();
    let make_root = "mkdir -p root; for folder in bin lib lib64 usr; do
                         mkdir -p root/$folder; mount --rbind /$folder root/$folder
                     done";
    for provide_library in ["", "mkdir -p \"root${2%/*}\"; cp \"$2\" \"root$2\""] {
        let script = format!("{make_root}\n{provide_library}\n\"$1\" run chroot root /bin/true");
        let outcome = with_own_mounts(&scratch, &script).expect_success().expect_stderr("as after a chroot");
        assert!(!outcome.stderr.contains("heapprof run") && !outcome.stderr.contains("static"), "{outcome:?}");
    }
}

#[test]
fn a_report_under_a_tight_limit_blames_memory() {
    let scratch = Scratch::new();
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&b"a;b;c 1\n".repeat(1 << 17)).unwrap();
    fs::write(scratch.join("large.gz"), member.finish().unwrap().repeat(300)).unwrap();
    let mut limited = scratch.command("prlimit");
    let outcome = limited.arg("--as=102400000").arg(command()).args(["top", "large.gz"]).run();
    assert_eq!(outcome.status.code(), Some(1), "{outcome:?}");
    outcome.expect_stderr("heapprof: out of memory").expect_stderr("`ulimit -v` is 100000 KiB");
}

#[test]
fn names_that_are_missing_under_a_tight_limit_are_blamed_on_memory() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "holder");
    scratch.profiled(&program, "").run().expect_success();
    fs::File::options().write(true).open(&program).unwrap().set_len(1 << 30).unwrap();
    let mut limited = scratch.command("prlimit");
    limited.arg("--as=500000000").arg(command()).arg("top").arg(scratch.file(".pb.gz"));
    limited.run().expect_success().expect_stderr(&format!("out of memory: cannot map {}", program.display()));
}

#[test]
fn a_script_without_its_interpreter_is_not_called_missing() {
    let scratch = Scratch::new();
    fs::write(scratch.join("text"), "#!/no/such/shell\n").unwrap();
    fs::set_permissions(scratch.join("text"), fs::Permissions::from_mode(0o755)).unwrap();
    // Another test's child could still hold a file that this process wrote, and that would keep it from running.
    scratch.command("cp").args(["text", "script"]).run().expect_success();
    let outcome = scratch.heapprof(&["run", "./script"]).run().expect_stderr("the interpreter on its #! line");
    assert_eq!(outcome.status.code(), Some(127));
    let on_path = |name| scratch.heapprof(&["run", name]).env("PATH", scratch.join("")).run();
    on_path("script").expect_stderr("the interpreter on its #! line");
    on_path("absent").expect_stderr("No such file");
}

#[test]
fn a_static_program_is_not_told_to_use_the_preload_that_it_has() {
    let scratch = Scratch::new();
    let program = scratch.compile("crates/cli/tests/programs/holder.c", &["-static"]);
    let holder = Holder::by(&mut scratch.profiled(program, ""));
    scratch.heapprof(&["top", &holder.pid]).run().expect_stderr("LD_PRELOAD names the library, but it was not loaded");
}

#[test]
fn serve_does_not_take_a_lack_of_descriptors_for_the_end_of_the_process() {
    let scratch = Scratch::new();
    let holder = Holder::start(&scratch, "");
    let mut limited = scratch.command("prlimit");
    let mut server = limited.arg("--nofile=20").arg(command()).args(["serve", &holder.pid, "--listen", "0"]).start();
    server.wait_for_output("/debug/pprof/");
    let port = number_after(&server.stderr(), "http://127.0.0.1:") as u16;
    let silent: Vec<_> = (0..30).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    // The server looks for the process four times a second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    drop(silent);
    wait_until("an answer", || request(port, "GET /debug/pprof/heap").0 == 200);
    assert!(!server.stderr().contains("has ended"));
}

#[test]
fn a_lack_of_timers_is_noted_in_the_cpu_profile_wherever_it_is_read() {
    let scratch = Scratch::new();
    let mut limited = scratch.command("prlimit");
    limited.args(["--sigpending=0", "env", &format!("LD_PRELOAD={}", library().display())]);
    limited.arg(compile(&scratch, "holder")).env("PROFILE_CONF", "cpu:true,persist:true");
    let holder = Holder::by(&mut limited);
    let warns = |source: &str, kind| {
        scratch.heapprof(&["top", "--type", kind, source]).run().expect_success().stderr.contains(NO_TIMERS)
    };
    for source in [&holder.pid, scratch.file(".live").to_str().unwrap()] {
        assert!(warns(source, "cpu") && !warns(source, "inuse_space"), "{source}");
    }
    holder.running.finish().expect_stderr(&format!("CPU profile: {NO_TIMERS}"));
    assert!(warns(scratch.file(".cpu.pb.gz").to_str().unwrap(), "cpu"));
    assert!(!warns(scratch.file(".f.pb.gz").to_str().unwrap(), "inuse_space"));

    let mut killed = scratch.command("prlimit");
    killed.arg("--sigpending=0").arg(command()).args(["run", "--cpu", "-o", "out/", "sh", "-c", "kill -9 $$"]);
    killed.run().expect_stderr(&format!("CPU profile: {NO_TIMERS}"));
    let profile = read_profile(&files_in(&scratch.join("out"), ".cpu.pb.gz")[0]);
    assert!(profile.coverage.notes[0].starts_with(NO_TIMERS));
}
