//! Real programs lead to their guilty line, in the summary and with `--own`.

use std::fs;
use std::process::Command;

use heapprof_testkit::{Outcome, Run, Scratch, has_crates_for, repository, require, target_folder};

use crate::{Table, succeeds, top};

const EXACT: &str = "lg_prof_sample:0,format:pprof";

fn source(name: &str) -> String {
    format!("tests/programs/own_code/{name}")
}

/// The number of the line that is marked as guilty.
fn guilty_line(name: &str) -> usize {
    fs::read_to_string(repository(&source(name))).unwrap().lines().position(|line| line.ends_with(" guilty")).unwrap()
        + 1
}

/// The frames of the summary's first stack, without the indentation that all of them have.
fn first_stack(outcome: &Outcome) -> Vec<&str> {
    let frames = outcome.stderr.lines().map(|line| line.strip_prefix("<heapprof>:       "));
    frames.skip_while(Option::is_none).map_while(|frame| frame).collect()
}

/// Checks that the summary and the first row of `top --own` both lead with the guilty line of the source `name`.
#[track_caller]
fn expect_guilty(scratch: &Scratch, outcome: &Outcome, function: &str, name: &str) -> Table {
    let (file, line) = (name.rsplit('/').next().unwrap(), guilty_line(name));
    let frames = first_stack(outcome);
    assert!(frames[0].ends_with(&format!("{function} at {file}:{line}")), "{}", outcome.stderr);
    assert!(frames[1].starts_with("  calls "), "{}", outcome.stderr);

    let (table, whole) = (top(scratch, &[".", "--own"]), top(scratch, &["."]));
    let first = &table.json["rows"][0];
    assert!(first["name"].as_str().unwrap().ends_with(function), "{first}");
    assert!(first["file"].as_str().unwrap().ends_with(&format!("/{file}")) && first["line"] == line, "{first}");
    assert_ne!(whole.names()[0], table.names()[0]);
    assert_eq!(whole.total(), table.total());
    table
}

#[test]
fn a_leak_through_containers_is_charged_to_its_line() {
    require!("clang");
    for (compiler, level) in [("g++", "-O0"), ("g++", "-O2"), ("clang++", "-O0"), ("clang++", "-O2")] {
        let scratch = Scratch::new();
        let mut build = scratch.command(compiler);
        build.args([level, "-g", "-o", "shop"]).arg(repository(&source("containers.cpp"))).run().expect_success();
        let outcome = scratch.profiled("./shop", EXACT).run().expect_success();
        expect_guilty(&scratch, &outcome, "remember", "containers.cpp");
    }
}

#[test]
fn without_debug_information_the_namespaces_tell() {
    for flags in [&["-g0", "-O0"][..], &["-g0", "-O0", "-static-libstdc++"]] {
        let scratch = Scratch::new();
        let outcome = scratch.profiled(scratch.compile(&source("containers.cpp"), flags), EXACT).run().expect_success();
        assert!(first_stack(&outcome)[0].starts_with("shop::Sessions::remember in containers+0x"), "{outcome:?}");
        let table = top(&scratch, &[".", "--own"]);
        assert_eq!((table.names()[0], table.json["rows"][0].get("file")), ("shop::Sessions::remember", None));
    }
}

#[test]
fn without_debug_information_a_name_like_a_librarys_is_still_own_code() {
    let scratch = Scratch::new();
    scratch.profiled(scratch.compile(&source("lookalikes.cpp"), &["-g0", "-O0"]), EXACT).run().expect_success();
    assert_eq!(top(&scratch, &[".", "--own"]).names()[..3], ["rb_insert", "tracing::note", "fmt_utils::pad"]);

    let scratch = Scratch::new();
    scratch.command("rustc").arg(repository(&source("tower_defense.rs"))).run().expect_success();
    let outcome = scratch.profiled("./tower_defense", EXACT).run().expect_success();
    assert!(first_stack(&outcome)[0].starts_with("tower_defense::spawn_wave in "), "{outcome:?}");
    assert_eq!(top(&scratch, &[".", "--own"]).names()[0], "tower_defense::spawn_wave");
}

#[test]
fn a_stripped_program_is_charged_to_its_own_offset() {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(scratch.compile(&source("copies.c"), &["-s"]), EXACT).run().expect_success();
    assert!(first_stack(&outcome)[0].starts_with("copies+0x"), "{outcome:?}");
    assert!(top(&scratch, &[".", "--own"]).names()[0].starts_with("copies+0x"));
}

#[test]
fn a_library_of_the_project_is_own_code_and_one_of_a_package_is_not() {
    for (folder, function) in [("build", "keep_copy"), ("venv/lib/python3.11/site-packages/copies", "main")] {
        let scratch = Scratch::new();
        fs::create_dir_all(scratch.join(folder)).unwrap();
        let library = format!("{folder}/libkeep.so");
        let library = scratch.compile_as(&library, &source("copies.c"), &["-DLIBRARY", "-shared", "-fPIC"]);
        let program = scratch.compile(&source("copies.c"), &["-DCALLER", library.to_str().unwrap()]);
        let outcome = scratch.profiled(program, EXACT).run().expect_success();
        assert!(first_stack(&outcome)[0].starts_with(&format!("{function} at copies.c:")), "{outcome:?}");
        assert_eq!(top(&scratch, &[".", "--own"]).names()[0], function);
        assert_eq!(top(&scratch, &[".", "--own-pattern", "libkeep"]).names()[0], "keep_copy");
    }
}

#[test]
fn a_pattern_that_fits_the_executable_leaves_out_the_containers_in_it() {
    let scratch = Scratch::new();
    scratch.profiled(scratch.compile(&source("containers.cpp"), &["-O0"]), EXACT).run().expect_success();
    assert_eq!(top(&scratch, &[".", "--own-pattern", "containers"]).names()[0], "shop::Sessions::remember");
    succeeds(&scratch, &["top", ".", "--own-pattern", "absent"]).expect_stderr("--own-pattern matches no frame");
}

#[test]
fn a_leak_check_and_the_summary_after_a_crash_lead_with_the_own_frame() {
    let scratch = Scratch::new();
    scratch.compile(&source("containers.cpp"), &["-O0"]);
    let expected = format!("shop::Sessions::remember at containers.cpp:{}", guilty_line("containers.cpp"));
    let checked = scratch.profiled("./containers", "leak_check:true").run();
    checked.expect_stderr(&format!("lost indirectly\n<heapprof>:       {expected}\n<heapprof>:         calls "));
    let crashed = scratch.heapprof(&["run", "--", "./containers", "crash"]).run().expect_stderr("killed by SIGKILL");
    assert_eq!(first_stack(&crashed)[0], expected);
}

/// Builds the tokio service with cargo's defaults for a release and this level of debug information, and profiles it.
fn profile_service(scratch: &Scratch, debug: &str) -> Outcome {
    // The folder outlives the test, so that tokio is compiled once.
    let target = target_folder().join(format!("own-code-service-{debug}"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository(&source("service"))).args(["build", "--release", "--locked", "--target-dir"]);
    cargo
        .env("CARGO_PROFILE_RELEASE_DEBUG", debug)
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        .env("CARGO_INCREMENTAL", "0");
    let built = cargo.arg(&target).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    scratch.profiled(target.join("release/service"), EXACT).run().expect_success()
}

#[test]
fn a_tokio_service_that_is_built_by_the_recipe_is_charged_to_its_line() {
    if !has_crates_for(&source("service")) {
        return;
    }
    let scratch = Scratch::new();
    let outcome = profile_service(&scratch, "limited");
    let table = expect_guilty(&scratch, &outcome, "service::audit::record::{{closure}}", "service/src/audit.rs");
    assert!(table.flat("service::sessions::remember::{{closure}}") >= 256 * 3000);
}

#[test]
fn async_functions_keep_their_names_with_line_tables_only() {
    if !has_crates_for(&source("service")) {
        return;
    }
    let scratch = Scratch::new();
    let outcome = profile_service(&scratch, "line-tables-only");
    let line = guilty_line("service/src/audit.rs");
    assert_eq!(first_stack(&outcome)[0], format!("service::audit::{{async_fn on line 6}} at audit.rs:{line}"));
    let table = top(&scratch, &[".", "--own"]);
    let first = &table.json["rows"][0];
    assert_eq!(
        (&first["name"], &first["line"]),
        (&"service::audit::record::{async_fn on line 6}".into(), &line.into())
    );
    assert!(table.flat("service::sessions::remember::{async_fn on line 5}") >= 256 * 3000);
    assert_eq!(table.flat("service::sessions::{impl#0}::warm::{{closure}}::{{closure}}"), 256 * 2000);
    assert_eq!(table.flat("service::sessions::{async_block on line 15}"), 256 * 1000);
    assert_eq!(["service::audit::label", "service::sessions::label"].map(|name| table.flat(name)), [25_600, 51_200]);
    assert!(!table.names().iter().any(|name| name.starts_with('{')), "{table:?}");
}

#[test]
fn a_ruby_leak_through_a_gem_and_the_standard_library_is_charged_to_its_line() {
    require!("ruby");
    let scratch = Scratch::new();
    let (gem, gem_home) = (scratch.join("packer.gem"), scratch.join("installed"));
    let mut build = scratch.command("ruby");
    build.current_dir(repository(&source("packer"))).args(["-S", "gem", "build", "packer.gemspec", "-o"]).arg(&gem);
    build.run().expect_success();
    let mut install = scratch.command("ruby");
    install.args(["-S", "gem", "install", "--local", "--no-document", "--install-dir"]).args([&gem_home, &gem]);
    install.run().expect_success();
    // These folders only look like those of packages.
    let script = scratch.join("vendor/gems/shop/lib/shop.rb");
    fs::create_dir_all(script.parent().unwrap()).unwrap();
    fs::copy(repository(&source("shop.rb")), &script).unwrap();

    let outcome = scratch.profiled("ruby", "format:pprof,seed:1").env("GEM_HOME", gem_home).arg(script).run();
    let outcome = outcome.expect_success().expect_stderr("calls Packer.pack at packer.rb:4");
    expect_guilty(
        &scratch,
        &outcome.expect_stderr("calls Base64.strict_encode64 at base64.rb"),
        "Shop#checkout",
        "shop.rb",
    );
}
