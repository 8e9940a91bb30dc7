//! Files that a release wrote still give the report that its own command gave.
//! `crates/format/tests/stored/record.sh` made the files and took the figures.

use std::fs;

use heapprof_testkit::{Run, Scratch, repository};
use serde_json::Value;

/// Runs `top --json` on each stored file and type. `prepare` is given a folder with that file alone, and its name.
/// It returns the name of the file to report on.
fn expect_stored_figures(is_wanted: impl Fn(&str, &str) -> bool, prepare: impl Fn(&Scratch, &str) -> String) {
    let folder = repository("crates/format/tests/stored/0.1.0");
    let mut compared = 0;
    for line in fs::read_to_string(folder.join("figures.jsonl")).unwrap().lines() {
        let expected: Value = serde_json::from_str(line).unwrap();
        let (file, sample_type) = (expected["file"].as_str().unwrap(), expected["type"].as_str().unwrap());
        if !is_wanted(file, sample_type) {
            continue;
        }
        let scratch = Scratch::new();
        fs::copy(folder.join(file), scratch.join(file)).unwrap();
        let source = prepare(&scratch, file);
        let outcome = scratch.heapprof(&["top", "--json", "--type", sample_type, &source]).run().expect_success();
        let found: Value = serde_json::from_str(&outcome.stdout).unwrap();

        for key in ["type", "unit", "total", "estimated"] {
            assert_eq!(found[key], expected[key], "{key} of {sample_type} in {file}");
        }
        // Warnings of missing names, whose remedy is --debug-dir, are about this machine's files and not about the profile.
        let mut warnings = found["warnings"].as_array().unwrap().clone();
        warnings.retain(|warning| !warning.as_str().unwrap().contains("--debug-dir"));
        assert_eq!(Value::from(warnings), expected["warnings"], "warnings of {sample_type} in {file}");
        // Only the program's own rows are stored, since the names of the others depend on this machine's libraries.
        for row in expected["rows"].as_array().unwrap() {
            let same = found["rows"].as_array().unwrap().iter().find(|other| other["name"] == row["name"]);
            let figures = same.map(|same| [&same["flat"], &same["cum"]]);
            assert_eq!(figures, Some([&row["flat"], &row["cum"]]), "{row} of {sample_type} in {file}");
        }
        compared += 1;
    }
    assert!(compared > 0);
}

#[test]
fn top_gives_the_figures_that_the_release_gave() {
    expect_stored_figures(|_, _| true, |_, file| file.into());
}

#[test]
fn a_table_of_the_release_converts_with_the_same_figures() {
    expect_stored_figures(
        |file, sample_type| file.ends_with(".live") && sample_type.ends_with("_space"),
        |scratch, file| {
            scratch.heapprof(&["dump", file, "-o", "converted.pb.gz"]).run().expect_success();
            "converted.pb.gz".into()
        },
    );
}
