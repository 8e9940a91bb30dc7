//! Shows on small made-up crates that each kind of violation is found, and that nothing else is.

use std::path::Path;

use heapprof_testkit::Scratch;

use super::{Graph, cycles_across_folders, order_violations};

const NONE: [&str; 0] = [];

/// A later file replaces an earlier one of the same name.
fn graph_of(files: &[(&str, &str)]) -> Graph {
    let scratch = Scratch::new();
    for (name, text) in files {
        let path = scratch.join("src").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Graph::read(scratch.path(), Path::new("src"))
}

/// Two layers, `low/` and `high.rs`, with `changed` files in place of the harmless ones.
fn two_layers(changed: &[(&str, &str)]) -> Graph {
    let files = [
        ("lib.rs", "mod high; mod low;"),
        ("high.rs", "pub struct Thing; pub fn work() {}"),
        ("low/mod.rs", "pub mod inner;"),
        ("low/inner.rs", "pub fn help() {}"),
    ];
    graph_of(&[&files, changed].concat())
}

fn against_rows(graph: &Graph, rows: &[&str]) -> Vec<String> {
    let rows: String = rows.iter().map(|row| format!("| `{row}` | its job, with `code` |\n")).collect();
    let page = format!("## Layers\n\nText.\n\n| Layer | Job |\n|---|---|\n{rows}\n| `another` | table |\n");
    order_violations(graph, &page, "## Layers")
}

fn against_order(changed: &[(&str, &str)]) -> Vec<String> {
    against_rows(&two_layers(changed), &["low/", "high.rs"])
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (code, import) in [
        ("use crate::high::Thing;", "crate::high::Thing"),
        ("use crate::{low::{self}, high::{work as toil}};", "crate::high::work"),
        ("use crate::high;", "crate::high"),
        ("use crate::high::*;", "crate::high::*"),
        ("pub use crate::high::Thing;", "crate::high::Thing"),
        ("fn f() { use crate::{high::work}; }", "crate::high::work"),
        ("fn f(thing:crate::high::Thing) {}", "crate::high::Thing"),
        ("fn f() { super::super::high::work() }", "super::super::high::work"),
        ("fn f() { self::super::super::high::work() }", "self::super::super::high::work"),
        ("fn f() { for _ in 0..crate::high::work() {} }", "crate::high::work"),
        ("fn f() { <crate::high::Thing>::new() }", "crate::high::Thing"),
        ("fn f() { asm!(\"call {}\", sym crate::high::work) }", "crate::high::work"),
        ("macro_rules! m { () => { $crate::high::work() } }", "crate::high::work"),
        ("macro_rules! m { ($name:ident) => { $crate::high::$name() } }", "crate::high"),
        ("macro_rules! m { () => { use $crate::{high::work}; } }", "crate::high::work"),
        ("#[arg(value_parser = crate::high::work)] struct Options;", "crate::high::work"),
        ("#[cfg(test)] mod tests { use super::super::super::high::work; }", "super::super::super::high::work"),
        ("use crate as root; fn f() { root::high::work() }", "root::high::work"),
    ] {
        let expected = format!("src/low/inner.rs:2: `{import}`: low/ may not import from high.rs, which is above it");
        assert_eq!(against_order(&[("low/inner.rs", &format!("\n{code}"))]), [expected], "{code}");
    }
}

#[test]
fn downward_imports_and_mere_likenesses_pass() {
    let high = "use crate::low::{self, inner::*}; pub fn work() { low::inner::help(); help() }";
    let low = "/// See [`crate::high`].\npub(crate) fn help(high: u8) { other::high::work(high, \"crate::high\") }";
    assert_eq!(against_order(&[("high.rs", high), ("low/inner.rs", low)]), NONE);
}

#[test]
fn a_re_exported_name_counts_as_the_layer_that_defines_it() {
    let files = [("lib.rs", "mod high; mod low; pub use high::*;"), ("low/inner.rs", "use crate::Thing;")];
    let expected = "src/low/inner.rs:1: `crate::Thing`: low/ may not import from high.rs, which is above it";
    assert_eq!(against_order(&files), [expected]);
}

#[test]
fn a_re_exported_name_also_counts_as_the_layer_that_it_was_named_through() {
    for high in ["pub use crate::low::inner::help;", "pub use other_crate::help;"] {
        let files = [("high.rs", high), ("low/mod.rs", "pub mod inner; use crate::high::help;")];
        let expected = "src/low/mod.rs:1: `crate::high::help`: low/ may not import from high.rs, which is above it";
        assert_eq!(against_order(&files), [expected]);
    }
}

#[test]
fn the_root_of_the_crate_is_above_every_layer() {
    let files = [("lib.rs", "mod high; mod low; fn run() { high::work() }"), ("high.rs", "use crate::run;")];
    let expected = "src/high.rs:1: `crate::run`: high.rs may not import from lib.rs, which is above it";
    assert_eq!(against_order(&files), [expected]);
}

#[test]
fn a_macro_that_needs_no_import_counts_as_its_file() {
    for call in ["shout", "crate::shout"] {
        let low = format!("fn f() {{ {call}!() }}");
        let files = [("high.rs", "#[macro_export] macro_rules! shout { () => {} }"), ("low/inner.rs", &low)];
        let expected = format!("src/low/inner.rs:1: `{call}`: low/ may not import from high.rs, which is above it");
        assert_eq!(against_order(&files), [expected]);
    }
}

#[test]
fn the_rows_and_the_modules_must_match() {
    let graph = two_layers(&[]);
    assert_eq!(against_rows(&graph, &["low/"]), ["`high.rs` has no row under \"## Layers\""]);
    let stale = against_rows(&graph, &["low/", "gone/", "high.rs"]);
    assert_eq!(stale, ["the row `gone/` under \"## Layers\" names no module"]);
    assert_eq!(against_rows(&graph, &["low/", "high.rs", "low/"]), ["`low/` has two rows under \"## Layers\""]);
    assert_eq!(order_violations(&graph, "## Other", "## Layers"), ["there is no table of layers under \"## Layers\""]);
}

#[test]
#[should_panic(expected = "no `mod` line names src/low/stray.rs")]
fn a_file_outside_the_tree_of_modules_fails() {
    two_layers(&[("low/stray.rs", "")]);
}

/// The cycles when `outer/mod.rs` has `code`, and `outer/inner/leaf.rs` uses it.
fn cycles_with_outer(code: &str) -> Vec<String> {
    cycles_across_folders(&graph_of(&[
        ("lib.rs", "mod outer;"),
        ("outer/mod.rs", &format!("mod inner; pub struct Shared;\n{code}")),
        ("outer/inner/mod.rs", "pub mod leaf; pub use leaf::{leaf, work as renamed}; pub use self::leaf::*;"),
        ("outer/inner/leaf.rs", "use crate::outer::Shared; pub fn work() {} pub fn leaf() {} define!(Made);"),
    ]))
}

#[test]
fn a_cycle_across_folders_is_printed_as_a_path_however_it_is_written() {
    for (code, import) in [
        ("use inner::leaf::work;", "inner::leaf::work"),
        ("use inner::leaf::*;", "inner::leaf::*"),
        ("fn f() { inner::leaf::work() }", "inner::leaf::work"),
        ("fn f() { inner::renamed() }", "inner::renamed"),
        ("fn f() { inner::work() }", "inner::work"),
        ("fn f() { inner::leaf() }", "inner::leaf"),
        ("fn f(made: inner::Made) {}", "inner::Made"),
        ("use inner::{self as short}; fn f() { short::work() }", "short::work"),
        ("use inner::*; fn f() { work() }", "work"),
        ("pub use inner::work; fn f() { work() }", "work"),
        ("#[cfg(test)] mod tests { use super::*; fn f() { inner::work() } }", "inner::work"),
    ] {
        let expected = format!(
            "a cycle crosses a folder: src/outer/inner/leaf.rs -> src/outer/mod.rs -> src/outer/inner/leaf.rs\n    \
             src/outer/inner/leaf.rs:1: `crate::outer::Shared`\n    src/outer/mod.rs:2: `{import}`"
        );
        assert_eq!(cycles_with_outer(code), [expected], "{code}");
    }
}

#[test]
fn declaring_a_module_or_re_exporting_a_name_makes_no_cycle() {
    for code in ["", "pub use inner::*;", "pub(crate) use inner::work; fn f(it: It) { it.work(); It { work: 1 } }"] {
        assert_eq!(cycles_with_outer(code), NONE, "{code}");
    }
}

#[test]
fn a_cycle_may_stay_in_one_folder_but_not_pass_through_another() {
    let ring = |second_uses: &str| {
        cycles_across_folders(&graph_of(&[
            ("lib.rs", "mod ring; mod third;"),
            ("ring/mod.rs", "pub mod first; pub mod second;"),
            ("ring/first.rs", "use super::second::Second; pub struct First;"),
            ("ring/second.rs", &format!("use {second_uses}; pub struct Second;")),
            ("third.rs", "use crate::ring::first::First; pub struct Third;"),
        ]))
    };
    assert_eq!(ring("super::first::First"), NONE);
    let cycles = ring("crate::third::Third");
    let path = "src/ring/second.rs -> src/third.rs -> src/ring/first.rs -> src/ring/second.rs\n";
    assert!(matches!(&cycles[..], [cycle] if cycle.contains(path)), "{cycles:?}");
}
