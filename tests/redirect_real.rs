//! Real programs that bring an allocator: Firefox, and Rust programs that carry jemalloc.

use std::path::{Path, PathBuf};
use std::process::Command;

use heapprof_format::{Sample, types};
use heapprof_testkit::{
    Run, Scratch, function_names, held_under, library, read_profile, repository, require, target_folder, total_under,
};

const DEBIANS_JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a";

/// Builds `programs/redirect/rust` in a folder that outlives the test. Without an archive, its jemalloc is compiled too.
fn build_rust_program(folder: &str, features: &str, jemalloc: Option<&Path>) -> PathBuf {
    let target = target_folder().join("carries-jemalloc").join(folder);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository("tests/programs/redirect/rust"));
    cargo.args(["build", "--release", "--locked", "--features", features, "--target-dir"]).arg(&target);
    let built = cargo.envs(jemalloc.map(|archive| ("JEMALLOC_OVERRIDE", archive))).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    target.join("release/carries-jemalloc")
}

/// Debian's archive under the names that tikv-jemalloc-sys gives its own.
fn prefixed_jemalloc() -> PathBuf {
    let archive = target_folder().join("carries-jemalloc/libjemalloc_prefixed.a");
    std::fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let names = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_usable_size \
                 mallocx rallocx xallocx dallocx sdallocx";
    let renamings = names.split(' ').map(|name| format!("--redefine-sym={name}=_rjem_{name}"));
    Command::new("objcopy").args(renamings).arg(DEBIANS_JEMALLOC).arg(&archive).run().expect_success();
    archive
}

fn expect_forgotten_vectors_alone(program: &Path) {
    let scratch = Scratch::new();
    let outcome = scratch.profiled(program, "seed:1").run().expect_success();
    let outcome = outcome.expect_stderr("Leak summary: 50000 bytes, 10 objects").expect_stderr("forgets at main.rs:");
    assert!(!outcome.stderr.contains("raw_vec"), "{}", outcome.stderr);
    let profile = read_profile(&scratch.file(".pb.gz"));
    assert_eq!(held_under(&profile, "carries_jemalloc::forgets"), (50_000, 10));
    assert_eq!(held_under(&profile, "carries_jemalloc::grows_and_drops"), (0, 0));
    assert!(total_under(&profile, types::ALLOC_SPACE, "carries_jemalloc::grows_and_drops") > 1_000_000);
    let is_held = |sample: &&Sample| sample.values[profile.column(types::INUSE_SPACE).unwrap()] > 0;
    for sample in profile.samples.iter().filter(is_held) {
        assert_eq!(function_names(&profile, sample)[0], "carries_jemalloc::forgets");
    }

    scratch.command("strip").args(["-o", "stripped"]).arg(program).run().expect_success();
    let outcome = scratch.profiled(scratch.join("stripped"), "").run().expect_success();
    let outcome = outcome.expect_stderr("carries jemalloc but is stripped");
    assert!(!outcome.stderr.contains("Leak summary"), "{}", outcome.stderr);
}

#[test]
fn a_rust_program_that_carries_jemalloc_shows_what_it_forgets_and_nothing_else() {
    require!("libjemalloc-dev");
    expect_forgotten_vectors_alone(&build_rust_program("debian", "", Some(&prefixed_jemalloc())));
    expect_forgotten_vectors_alone(&build_rust_program("debian", "unprefixed", Some(Path::new(DEBIANS_JEMALLOC))));
}

#[test]
#[ignore = "compiles jemalloc twice, which takes minutes"]
fn a_rust_program_with_the_crates_own_jemalloc_shows_what_it_forgets_and_nothing_else() {
    expect_forgotten_vectors_alone(&build_rust_program("", "", None));
    expect_forgotten_vectors_alone(&build_rust_program("", "unprefixed", None));
}

#[test]
fn firefox_takes_a_screenshot_and_its_allocations_run_through_libxul() {
    require!("firefox-esr");
    let scratch = Scratch::new();
    let paragraphs: String = (0..1500).map(|number| format!("<p>Paragraph <b>{number}</b></p>")).collect();
    std::fs::write(scratch.join("page.html"), paragraphs).unwrap();
    std::fs::create_dir(scratch.join("profile")).unwrap();

    // In a network namespace of its own it can reach nothing. Only root may make one without a user namespace.
    let is_root = scratch.command("id").arg("-u").run().stdout.trim() == "0";
    let mut command = scratch.command("unshare");
    command.arg(if is_root { "-n" } else { "-nc" }).env("HOME", scratch.path()).env("PROFILE_CONF", "seed:1");
    command.args(["env", &format!("LD_PRELOAD={}", library().display()), "firefox-esr", "--headless", "--no-remote"]);
    command.args(["--profile", "profile", "--screenshot"]).arg(scratch.join("page.png"));
    let firefox = command.arg(format!("file://{}", scratch.join("page.html").display())).start();
    let pid = firefox.pid();
    firefox.finish().expect_success();
    assert!(std::fs::read(scratch.join("page.png")).unwrap().starts_with(b"\x89PNG"));

    let profile = read_profile(&scratch.file(&format!(".{pid}.0.f.pb.gz")));
    assert_eq!(profile.coverage.unfollowed, None);
    let bytes = profile.column(types::ALLOC_SPACE).unwrap();
    let is_in_libxul = |sample: &&Sample| {
        let mappings = sample.stack.iter().filter_map(|&location| profile.mapping_of(location));
        mappings.filter(|mapping| mapping.file_name() == "libxul.so").count() >= 5
    };
    let through_libxul: i64 = profile.samples.iter().filter(is_in_libxul).map(|sample| sample.values[bytes]).sum();
    assert!(through_libxul > 50 << 20 && through_libxul > profile.total(bytes) / 2, "{through_libxul}");
    assert!(profile.total(profile.column(types::ALLOC_OBJECTS).unwrap()) > 100_000);
}
