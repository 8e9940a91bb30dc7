//! Programs as Debian ships them give the same output under the library, and a profile that makes sense.

use std::process::Command;

use heapprof_format::{Profile, types};
use heapprof_testkit::{Run, Scratch, read_profile, repository, require, total_under, wait_until};

fn workload(name: &str) -> String {
    repository("bench/workloads").join(name).display().to_string()
}

fn expect_mostly_under(profile: &Profile, function: &str) {
    let (part, whole) = (
        total_under(profile, types::ALLOC_SPACE, function),
        profile.total(profile.column(types::ALLOC_SPACE).unwrap()),
    );
    assert!(whole > 5 << 20 && part > whole / 2, "{function} allocated {part} of {whole} bytes");
}

fn expect_unchanged_and_profiled(program: &str, arguments: &[&str], busiest: &str) {
    let scratch = Scratch::new();
    let run = |mut command: Command| command.args(arguments).env("PYTHONMALLOC", "malloc").run().expect_success();
    let (bare, profiled) = (run(scratch.command(program)), run(scratch.profiled(program, "seed:1")));
    assert!(!bare.stdout.is_empty() && bare.stdout == profiled.stdout);
    profiled.expect_stderr("Leak summary: ~");
    expect_mostly_under(&read_profile(&scratch.file(".pb.gz")), busiest);
}

#[test]
fn ruby_runs_unchanged_and_allocates_mostly_under_its_interpreter() {
    require!("ruby");
    expect_unchanged_and_profiled("ruby", &[&workload("records.rb"), "10"], "rb_vm_exec");
}

#[test]
fn python_runs_unchanged_and_allocates_mostly_under_its_interpreter() {
    require!("python3");
    expect_unchanged_and_profiled("/usr/bin/python3", &[&workload("records.py"), "5"], "_PyEval_EvalFrameDefault");
}

#[test]
fn sqlite_runs_unchanged_and_allocates_mostly_under_its_statements() {
    require!("sqlite3");
    expect_unchanged_and_profiled(
        "sqlite3",
        &[":memory:", &format!(".read '{}'", workload("orders.sql"))],
        "sqlite3_step",
    );
}

#[test]
fn clang_runs_unchanged_and_allocates_mostly_under_its_parser() {
    require!("clang");
    expect_unchanged_and_profiled(
        "clang++",
        &["-std=c++17", "-O1", "-S", "-o", "-", &workload("templates.cpp")],
        "clang::ParseAST",
    );
}

#[test]
fn redis_serves_as_usual_and_a_list_is_charged_its_size() {
    require!("redis-server", "redis-tools");
    let scratch = Scratch::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let server = scratch
        .profiled("redis-server", "lg_prof_sample:15,seed:1")
        .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
        .start();
    let client = |program, arguments: &[&str]| {
        scratch.command(program).args(["-h", "127.0.0.1", "-p", &port]).args(arguments).run()
    };
    wait_until("redis to listen", || client("redis-cli", &["ping"]).stdout == "PONG\n");
    client("redis-benchmark", &["-t", "lpush", "-n", "20000", "-d", "1000", "-P", "20", "-q"]).expect_success();
    assert_eq!(client("redis-cli", &["llen", "mylist"]).stdout, "20000\n");
    client("redis-cli", &["shutdown", "nosave"]);
    server.finish().expect_success().expect_stderr("Leak summary: ~");

    let profile = read_profile(&scratch.file(".pb.gz"));
    expect_mostly_under(&profile, "readQueryFromClient");
    let held = total_under(&profile, types::INUSE_SPACE, "pushGenericCommand");
    // The list gets about 600 samples, so the standard error is 4%.
    assert!((16_000_000..25_000_000).contains(&held), "a list of 20 MB is charged {held} bytes");
}
