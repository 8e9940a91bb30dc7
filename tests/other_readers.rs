//! jeprof, google-pprof and Go's pprof read our files, and find the same names and totals.

use heapprof_testkit::{Run, Scratch, require};

/// Runs a reader on the profile of a program that leaks 1,056 bytes, and returns the columns of one row.
fn row(reader: &[&str], extension: &str, function: &str) -> Vec<String> {
    let scratch = Scratch::new();
    let program = scratch.compile("examples/leaky.c", &["-O0"]);
    scratch.profiled(&program, "").run().expect_success();
    let mut command = scratch.command(reader[0]);
    command.args(&reader[1..]);
    if extension == ".heap" {
        command.arg(&program);
    } else {
        // The names are in the file, so it reads on another machine.
        std::fs::remove_file(&program).unwrap();
    }
    let text = command.arg(scratch.file(extension)).run().expect_success().stdout;
    let row = text.lines().find(|line| line.ends_with(function)).unwrap_or_else(|| panic!("no {function} in {text}"));
    row.split_whitespace().map(str::to_owned).collect()
}

fn expect_rows_from_perl_reader(name: &str) {
    let row = |option, function| row(&[name, "--text", "--show_bytes", option], ".heap", function);
    assert_eq!(row("--inuse_space", " load_config"), ["1024", "97.0%", "97.0%", "1024", "97.0%", "load_config"]);
    assert_eq!(row("--inuse_objects", " main"), ["0", "0.0%", "100.0%", "2", "100.0%", "main"]);
}

#[test]
fn jeprof_reads_the_heap_file() {
    require!("libjemalloc-dev");
    expect_rows_from_perl_reader("jeprof");
}

#[test]
fn google_pprof_reads_the_heap_file() {
    require!("google-perftools");
    expect_rows_from_perl_reader("google-pprof");
}

#[test]
fn go_pprof_reads_both_files() {
    require!("golang-go");
    for extension in [".heap", ".pb.gz"] {
        let space = row(&["go", "tool", "pprof", "-top", "-unit=B"], extension, " load_config");
        assert_eq!(space, ["1024B", "96.97%", "96.97%", "1024B", "96.97%", "load_config"]);
        let objects = row(&["go", "tool", "pprof", "-top", "-sample_index=inuse_objects"], extension, " main");
        assert_eq!(objects, ["0", "0%", "100%", "2", "100%", "main"]);
    }
}
