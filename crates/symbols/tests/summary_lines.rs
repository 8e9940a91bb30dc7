//! Which source lines the summary asks for. Each request inflates and indexes the module's DWARF anew, while the program
//! waits to exit.

use heapprof_format::{Function, Line, Location, Mapping, Profile, Sample, SampleType, summary, types};
use heapprof_symbols::{UnusableFiles, final_profile};

const HEADER: &str = "/usr/include/library.h";
const SOURCE: &str = "/home/ann/shop/shop.cpp";

/// Summarizes one stack: `depth` frames of the library function `inner`, 20 of the program's own, and `main`. Returns the
/// printed frames, and how often the DWARF was read.
fn summarize(inner: &str, depth: usize) -> (Vec<String>, usize) {
    let sample_types =
        vec![SampleType::new(types::INUSE_OBJECTS, "count"), SampleType::new(types::INUSE_SPACE, "bytes")];
    let mut profile = Profile { sample_types, ..Profile::default() };
    let mapping = Some(profile.add_mapping(Mapping { path: "/home/ann/shop/shop".into(), ..Mapping::default() }));
    let mut stack = Vec::new();
    for (name, address) in [vec![inner; depth], vec!["shop::add"; 20], vec!["main"]].concat().into_iter().zip(1..) {
        let function = profile.add_function(Function { name: name.into(), ..Function::default() });
        stack.push(profile.add_location(Location { address, mapping, lines: vec![Line { function, number: 0 }] }));
    }
    profile.samples.push(Sample { stack, values: vec![1, 100], ..Sample::default() });

    let mut readings = 0;
    let options = summary::Options { top: 5, ending: "exited", detail: None };
    let lines = profile.with_samples_apart(|profile, samples| {
        final_profile::summarize(profile, samples, &options, |profile, locations| {
            readings += usize::from(!locations.is_empty());
            for id in locations {
                let name = profile.outer_function(id).unwrap().name.clone();
                let file = if name == inner { HEADER } else { SOURCE }.into();
                let function = profile.add_function(Function { name, file, ..Function::default() });
                profile[id].lines = vec![Line { function, number: 7 }];
            }
            UnusableFiles::new()
        })
    });
    (lines.iter().filter_map(|line| line.strip_prefix("      ")).map(String::from).collect(), readings)
}

#[track_caller]
fn expect_readings(inner: &str, depth: usize, expected: usize) {
    let (frames, readings) = summarize(inner, depth);
    assert_eq!((frames[0].as_str(), readings), ("shop::add at shop.cpp:7", expected), "at depth {depth}");
    let is_printed_whole = |frame: &String| frame.ends_with(":7") || frame.ends_with("...");
    assert!(frames.iter().all(is_printed_whole), "{frames:#?}");
}

#[test]
fn one_reading_does_where_the_symbols_show_the_own_frame() {
    (0..30).for_each(|depth| expect_readings("std::vector<int>::push_back", depth, 1));
}

#[test]
fn a_library_that_only_its_file_gives_away_takes_a_second_reading_if_it_is_deep() {
    (0..=4).for_each(|depth| expect_readings("library::grow", depth, 1));
    (5..30).for_each(|depth| expect_readings("library::grow", depth, 2));
}
