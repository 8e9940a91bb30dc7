//! Which of many files count.

use std::fs;

use heapprof_testkit::{Run, Scratch};

use crate::{FOLDED, Table, compile, fails, succeeds, top, write};

fn heap_text(bytes: i64) -> String {
    format!("heap profile: 1: {bytes} [1: {bytes}] @ heapprofile\n1: {bytes} [1: {bytes}] @ 0x1000\n")
}

#[test]
fn every_file_of_a_forking_run_counts_each_block_once() {
    for format in ["both", "heap", "pprof"] {
        let scratch = Scratch::new();
        compile(&scratch, "forking_leaks.c", &[]);
        scratch.profiled("./forking_leaks", &format!("prof_prefix:out/p,format:{format}")).run().expect_success();
        let files: Vec<_> = fs::read_dir(scratch.join("out")).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(files.len(), if format == "both" { 16 } else { 8 });
        let every_file_twice = Table::of(scratch.heapprof(&["top", "out"]).args(files.iter().rev()));
        for table in [top(&scratch, &["out"]), every_file_twice] {
            assert_eq!((table.flat("in_parent"), table.flat("in_child"), table.total()), (1000, 300, 1300));
        }
    }
}

#[test]
fn a_pid_and_its_live_file_are_one_process() {
    let scratch = Scratch::new();
    let mut cat = scratch.profiled("cat", "persist:true").start();
    std::io::Write::write_all(cat.child.stdin.as_mut().unwrap(), b"ready\n").unwrap();
    cat.wait_for_output("ready");
    let pid = cat.pid().to_string();
    let alone = top(&scratch, &[&pid]).total();
    assert!(alone > 0);
    assert_eq!(top(&scratch, &["."]).total(), alone);
    assert_eq!(top(&scratch, &[&pid, "."]).total(), alone);
    succeeds(&scratch, &["top", &pid]).expect_stdout(&format!("in cat (pid {pid}); resident size "));
}

#[test]
fn a_heap_file_is_known_to_be_an_estimate_through_its_twin() {
    let scratch = Scratch::new();
    compile(&scratch, "call_sites.cpp", &[]);
    scratch.profiled("./call_sites", "lg_prof_sample:6,seed:1").run().expect_success();
    let heap = scratch.file(".heap");
    succeeds(&scratch, &["top", heap.to_str().unwrap()]).expect_stdout("inuse_space: ~");

    fs::write(&heap, heap_text(7)).unwrap();
    assert_eq!(top(&scratch, &[heap.to_str().unwrap()]).total(), 7, "an unrelated neighbour is not a twin");
}

#[test]
fn names_give_the_process_and_the_order() {
    let scratch = Scratch::new();
    let files = [
        ("je.7.10.i10.heap", 1),
        ("je.7.9.i9.heap", 1000),
        ("tc.0002.heap", 2),
        ("tc.0001.heap", 1000),
        ("tc_81.0001.heap", 4),
        ("long.1000.heap", 8),
        ("long.0999.heap", 1000),
        // Containers repeat pids.
        ("again.1.0.f.heap", 16),
        ("again.1.1.f.heap", 32),
    ];
    for (name, bytes) in files {
        write(&scratch, name, heap_text(bytes));
    }
    assert_eq!(top(&scratch, &["."]).total(), 63);
}

#[test]
fn dumps_of_no_known_process_are_summed_with_a_warning() {
    let scratch = Scratch::new();
    write(&scratch, "first.heap", heap_text(10));
    write(&scratch, "second.heap", heap_text(30));
    let summed = top(&scratch, &["."]);
    assert!(summed.total() == 40 && summed.stderr.contains("--one-process"), "{summed:?}");
    assert_eq!(top(&scratch, &[".", "--one-process"]).total(), 30);
}

#[test]
fn a_folder_may_hold_both_kinds_of_profile_and_other_files() {
    let scratch = Scratch::new();
    fails(&scratch, &["top", "."]).expect_stderr("holds no profiles");
    write(&scratch, "p.7.0.f.heap", heap_text(10));
    write(&scratch, "cpu.prof", [0, 3, 0, 10_000, 0, 5, 1, 0x1000, 0, 1, 0].map(u64::to_le_bytes).concat());
    write(&scratch, "server.log", "listening on port 8080\n");
    write(&scratch, "kernel.log", "boot 12.500000: started\n");
    write(&scratch, "earlier.folded", FOLDED);
    let heap = top(&scratch, &["."]);
    assert!(heap.total() == 10 && heap.stderr.contains("cpu.prof, which --type cpu shows"), "{heap:?}");
    assert_eq!(top(&scratch, &[".", "--type", "samples"]).total(), 5);

    write(&scratch, "p.8.0.f.pb.gz", "");
    fails(&scratch, &["top", "."]).expect_stderr("p.8.0.f.pb.gz: it is empty");
}
