//! Files that a release wrote still give that release's figures and summaries. `stored/record.sh` made them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use heapprof_format::{LeakCheckShortfall, LocationId, Profile, ProfileKind, read, summary, write};
use serde_json::{Value, json};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0").join(name)
}

fn file_names() -> impl Iterator<Item = String> {
    fs::read_dir(stored("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
}

/// The name of the file of one recording. Its middle is the pid of that run.
fn file_of(recording: &str, ending: &str) -> String {
    file_names().find(|name| name.starts_with(&format!("{recording}.")) && name.ends_with(ending)).unwrap()
}

fn profiles(name: &str) -> Vec<Profile> {
    read::read(&fs::read(stored(name)).unwrap()).unwrap().profiles
}

/// The flat and the cumulative value of each function, or of each place that has no name.
fn rows(profile: &Profile, column: usize) -> BTreeMap<String, [i64; 2]> {
    let name = |&id: &LocationId| profile.outer_function(id).map_or(profile.place_of(id), |found| found.name.clone());
    let mut rows = BTreeMap::<_, [i64; 2]>::new();
    for sample in &profile.samples {
        rows.entry(name(&sample.stack[0])).or_default()[0] += sample.values[column];
        for name in sample.stack.iter().map(name).collect::<BTreeSet<_>>() {
            rows.entry(name).or_default()[1] += sample.values[column];
        }
    }
    rows
}

#[test]
fn every_file_gives_the_figures_that_its_release_gave() {
    let mut unread: BTreeSet<_> = file_names().filter(|name| !name.ends_with(".txt")).collect();
    for line in fs::read_to_string(stored(&unread.take("figures.jsonl").unwrap())).unwrap().lines() {
        let expected: Value = serde_json::from_str(line).unwrap();
        let (file, sample_type) = (expected["file"].as_str().unwrap(), expected["type"].as_str().unwrap());
        let profiles = profiles(file);
        let (profile, column) = profiles.iter().find_map(|one| Some((one, one.column(sample_type)?))).unwrap();
        let rows = rows(profile, column);
        let own_rows = expected["rows"].as_array().unwrap().iter().map(|row| {
            let [flat, cum] = rows.get(row["name"].as_str().unwrap()).copied().unwrap_or_default();
            json!({"name": row["name"], "flat": flat, "cum": cum})
        });
        let coverage = &profile.coverage;
        let found = json!({
            "file": file,
            "type": sample_type,
            "unit": profile.sample_types[column].unit,
            "total": profile.total(column),
            "estimated": coverage.estimated,
            "warnings": coverage.warnings().into_iter().chain(coverage.partial_note()).collect::<Vec<_>>(),
            "rows": own_rows.collect::<Vec<_>>(),
        });
        assert_eq!(found, expected);
        unread.remove(file);
    }
    assert_eq!(unread, BTreeSet::new());
}

#[test]
fn every_final_profile_gives_the_summary_that_its_release_printed() {
    for recording in ["sampled", "exact", "checked", "lower-bound", "unchecked", "ruby"] {
        let file = file_of(recording, ".f.pb.gz");
        let ending = if recording == "unchecked" { "was killed by SIGKILL" } else { "exited" };
        let profile = &profiles(&file)[0];
        let mut lines =
            summary::lines(profile, &profile.samples, &summary::Options { top: 5, ending, detail: Some(&file) });
        // That release gave no margin for its total.
        lines.retain(|line| !line.starts_with("The total is an estimate, good to"));
        let printed = fs::read_to_string(stored(&format!("{recording}.txt"))).unwrap();
        // That release printed a built-in method before the script's own frame.
        let own_first = "      keep at keep.rb:3\n<heapprof>:         calls String#*";
        let printed = printed.replace("      String#*\n<heapprof>:       keep at keep.rb:3", own_first);
        let printed = printed.lines().map(|line| line.strip_prefix(summary::LINE_PREFIX).unwrap());
        let is_about_files = |line: &&str| line.starts_with("CPU profile:") || line.starts_with("The profile is in");
        assert_eq!(lines, printed.filter(|line| !is_about_files(line)).collect::<Vec<_>>());
    }
}

#[test]
fn the_note_of_a_leak_check_becomes_its_shortfall_and_survives_conversion() {
    for (recording, shortfall) in [
        ("checked", None),
        ("lower-bound", Some(LeakCheckShortfall::LowerBound("not every block was recorded".into()))),
        ("unchecked", Some(LeakCheckShortfall::NoResult("that takes a process that exits".into()))),
    ] {
        let profile = profiles(&file_of(recording, ".pb.gz")).remove(0);
        assert_eq!((&profile.coverage.leak_check, profile.coverage.notes.len()), (&shortfall, 0));
        assert_eq!(read::read(&write::pprof(&profile)).unwrap().profiles[0].coverage, profile.coverage);
    }
}

#[test]
fn every_profile_has_its_kind() {
    let kinds = |recording, ending| -> Vec<_> {
        profiles(&file_of(recording, ending)).iter().map(|profile| profile.kind).collect()
    };
    assert_eq!(kinds("sampled", ".f.pb.gz"), [ProfileKind::Heap]);
    assert_eq!(kinds("sampled", ".heap"), [ProfileKind::Heap]);
    assert_eq!(kinds("sampled", ".cpu.pb.gz"), [ProfileKind::Cpu]);
    assert_eq!(kinds("killed", ".live"), [ProfileKind::Heap, ProfileKind::Cpu]);
    assert_eq!(kinds("ruby-killed", ".live"), [ProfileKind::Heap]);
}
