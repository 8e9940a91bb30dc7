//! Imports point one way: down the layers of docs/architecture.md, and in no cycle that crosses a folder.

mod imports;

use std::path::Path;

use heapprof_testkit::repository;
use imports::{Graph, cycles_across_folders, order_violations};

#[track_caller]
fn assert_none(violations: &[String]) {
    assert!(violations.is_empty(), "{} violations:\n{}", violations.len(), violations.join("\n"));
}

#[track_caller]
fn assert_keeps_its_layers(folder: &str, heading: &str) {
    let page = std::fs::read_to_string(repository("docs/architecture.md")).unwrap();
    assert_none(&order_violations(&Graph::read(&repository(""), Path::new(folder)), &page, heading));
}

#[test]
fn the_library_imports_only_from_lower_layers() {
    assert_keeps_its_layers("src", "## The library's layers");
}

#[test]
fn the_command_imports_only_from_lower_layers() {
    assert_keeps_its_layers("crates/cli/src", "## The command's layers");
}

#[test]
fn no_cycle_in_the_library_crosses_a_folder() {
    assert_none(&cycles_across_folders(&Graph::read(&repository(""), Path::new("src"))));
}

#[test]
fn no_cycle_in_the_other_crates_crosses_a_folder() {
    let mut cycles = Vec::new();
    for entry in std::fs::read_dir(repository("crates")).unwrap() {
        let folder = Path::new("crates").join(entry.unwrap().file_name()).join("src");
        cycles.extend(cycles_across_folders(&Graph::read(&repository(""), &folder)));
    }
    assert_none(&cycles);
}
