//! Every function of an allocator is followed, or the summary says which is not.

use heapprof_format::Profile;
use heapprof_testkit::{Run, Scratch, conda_prefix, held_under, read_profile, require};

const ENTRIES: &str = "tests/programs/redirect/mimalloc_entries.c";
const DOUBT: &str = "which heapprof cannot follow";

fn run(source: &str, flags: &[&str]) -> (String, Profile) {
    let scratch = Scratch::new();
    let run = scratch.profiled(scratch.compile(source, flags), "lg_prof_sample:0").run().expect_success();
    (run.stderr, read_profile(&scratch.file(".f.pb.gz")))
}

fn expect_followed(flags: &[&str], other_sites: &[&str]) {
    let (stderr, profile) = run(ENTRIES, flags);
    assert_eq!((held_under(&profile, "leak_here"), held_under(&profile, "tidy")), ((111, 1), (0, 0)), "{stderr}");
    for site in ["by_heap_malloc", "by_reallocarr"].iter().chain(other_sites) {
        assert_eq!(held_under(&profile, site), (1000, 1), "{site}");
    }
    assert!(!stderr.contains(DOUBT), "{stderr}");
    let (stderr, _) = run(ENTRIES, &[flags, &["-DUNKNOWN"]].concat());
    assert!(stderr.contains(&format!("The program uses mi_heap_destroy, {DOUBT}")), "{stderr}");
}

#[test]
fn the_functions_of_mimalloc_2_are_followed() {
    require!("libmimalloc-dev");
    expect_followed(&["-lmimalloc"], &[]);
}

#[test]
fn blocks_that_an_unknown_function_may_have_freed_do_not_fail_the_gate() {
    require!("libmimalloc-dev");
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/redirect/destroyed_heap.c", &["-lmimalloc"]);
    scratch.profiled(program, "prof_leak_error:true").run().expect_success().expect_stderr("no verdict");
}

#[test]
fn the_functions_of_mimalloc_3_are_followed() {
    require!("libmimalloc-dev");
    let Some(prefix) = conda_prefix("mimalloc") else { return };
    let prefix = prefix.display();
    let paths = [format!("-I{prefix}/include"), format!("-L{prefix}/lib"), format!("-Wl,-rpath,{prefix}/lib")];
    expect_followed(&[&paths[0], &paths[1], &paths[2], "-lmimalloc"], &["by_umalloc", "by_theap_malloc"]);
}

#[test]
fn an_unknown_function_in_the_executable_is_named_only_if_it_is_called() {
    let source = "tests/programs/redirect/future_mimalloc.c";
    let (stderr, profile) = run(source, &["-rdynamic"]);
    assert_eq!(held_under(&profile, "leak_here"), (111, 2));
    assert!(!stderr.contains(DOUBT), "{stderr}");
    let (stderr, _) = run(source, &["-rdynamic", "-DUNKNOWN"]);
    assert!(stderr.contains(&format!("The program uses mi_free_all, {DOUBT}")), "{stderr}");
}
