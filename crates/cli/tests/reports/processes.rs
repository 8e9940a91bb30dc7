//! The table of processes, and remarks that hold for several.

use heapprof_testkit::{Run, Scratch};

use crate::{compile, succeeds, top, write};

fn heap_text(bytes: i64) -> String {
    format!("heap profile: 1: {bytes} [1: {bytes}] @ heapprofile\n1: {bytes} [1: {bytes}] @ 0x1000\n")
}

#[test]
fn a_hundred_processes_fit_in_a_short_table_with_the_growing_one_first() {
    let scratch = Scratch::new();
    for pid in 101..=200 {
        write(&scratch, &format!("p.{pid}.0.i0.heap"), heap_text(pid));
    }
    write(&scratch, "p.110.1.f.heap", heap_text(150));
    let text = succeeds(&scratch, &["top", "."]).stdout;
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let table: Vec<_> = text.lines().skip(1).take_while(|line| !line.is_empty()).map(words).collect();
    assert_eq!(table.len(), 14, "{text}");
    assert_eq!(table[0], "pid state size growth resident title");
    assert_eq!(table[1], "110 ended 150 B +40 B ? p.110.1.f.heap");
    assert_eq!(table[2], "200 unknown 200 B - ? p.200.0.i0.heap");
    assert_eq!(table[12], "12.7 KiB - ? 89 others: 89 unknown");
    assert_eq!(table[13], "0xfff is in pid 200 (1%), pid 199 (1%), pid 198 (1%) and 97 more");
    assert_eq!(top(&scratch, &["."]).json["processes"].as_array().unwrap().len(), 100);
    assert!(!succeeds(&scratch, &["top", "p.110.1.f.heap"]).stdout.contains("title"));
}

#[test]
fn a_warning_that_every_process_has_is_given_once() {
    let scratch = Scratch::new();
    compile(&scratch, "forking_leaks.c", &[]);
    scratch.profiled("./forking_leaks", "prof_prefix:out/p,prof_active:false").run().expect_success();
    let table = top(&scratch, &["out"]);
    let warnings = table.json["warnings"].as_array().unwrap();
    assert!(warnings.len() == 1 && table.stderr.lines().count() == 1, "{table:?}");
    assert!(table.stderr.starts_with("heapprof: pids ") && table.stderr.contains(": Only part"), "{table:?}");
}
