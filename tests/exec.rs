//! What becomes of a persisted table when the program calls `exec`.

use std::os::unix::fs::PermissionsExt;

use heapprof_format::table::{self, layout::State};
use heapprof_format::types;
use heapprof_testkit::{Outcome, Run, Scratch, held_under, total_under};

const PROGRAM: &str = "tests/programs/dumps/exec.c";
const CONF: &str = "persist:true,lg_prof_sample:0,prof_bt_max:1000";
const FUNCTIONS: [&str; 9] =
    ["execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve", "execveat"];

#[test]
fn every_exec_function_passes_its_arguments_and_removes_the_table() {
    let scratch = Scratch::new();
    let program = scratch.compile(PROGRAM, &[]);
    for function in FUNCTIONS {
        let shell = if function.contains('p') { "sh" } else { "/bin/sh" };
        let outcome = scratch.profiled(&program, CONF).args([function, shell]).run().expect_success();
        let who = if function.ends_with(['e', 't']) { "given" } else { "inherited" };
        assert_eq!(outcome.stdout, format!("1 2 3 4 5 6 {who}\n"), "{function}");
        assert_eq!(scratch.files(""), std::slice::from_ref(&program), "{function}");
    }
}

/// Checks the table that the killed program left, and removes it.
fn expect_whole_table(scratch: &Scratch, outcome: &Outcome) {
    let path = scratch.file(".live");
    let mut snapshot = table::read_file(&std::fs::read(&path).unwrap()).unwrap();
    assert_eq!(snapshot.header.state(), State::Running);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (bytes, profile) = (std::fs::read(scratch.join("exec")).unwrap(), snapshot.heap_mut());
    let (file, all) = (heapprof_symbols::Elf::parse(&bytes).unwrap(), 0..profile.locations.len() as u32);
    let groups = heapprof_symbols::locations_by_mapping(profile, all.map(heapprof_format::LocationId));
    heapprof_symbols::Namer::new(profile).add_symbols(&groups[0], &file, &file);

    let held = ["before_exec", "after_exec", "many_stacks", "all_along"].map(|name| held_under(profile, name));
    assert_eq!(held, [(1000, 1), (234, 1), (350, 350), (0, 0)], "{outcome:?}");
    let pairs = total_under(profile, types::ALLOC_OBJECTS, "all_along");
    assert!(outcome.stdout.ends_with(&format!("\n{pairs} pairs\n")), "{pairs}: {outcome:?}");
    assert_eq!(outcome.stderr, "");
    std::fs::remove_file(path).unwrap();
}

#[test]
fn a_failed_exec_keeps_its_errno_and_loses_nothing() {
    let scratch = Scratch::new();
    let program = scratch.compile(PROGRAM, &[]);
    // Nothing short of trying it shows that this file will not run.
    std::fs::write(scratch.join("broken"), "#!/dev/null\n").unwrap();
    std::fs::set_permissions(scratch.join("broken"), PermissionsExt::from_mode(0o755)).unwrap();
    let broken = FUNCTIONS.map(|function| (function, "./broken", "EACCES"));
    for (function, target, error) in [("execve", "./no", "ENOENT"), ("execlp", "./no", "ENOENT")].iter().chain(&broken)
    {
        let outcome = scratch.profiled(&program, CONF).args([function, target]).run().expect_stdout(error);
        expect_whole_table(&scratch, &outcome);
    }
}

#[test]
fn a_vfork_child_leaves_its_parents_table_alone() {
    let scratch = Scratch::new();
    let program = scratch.compile(PROGRAM, &[]);
    let outcome = scratch.profiled(&program, CONF).args(["execve", "/bin/sh", "vfork"]).run().expect_stdout("6 given");
    expect_whole_table(&scratch, &outcome);
}
