//! The `error` of `top`: that it is honest, and where it comes from.

use std::collections::BTreeMap;

use heapprof_testkit::{Run, Scratch, require};

use crate::{FOLDED, Table, compile, succeeds, top, under_jemalloc, write};

fn error_of(table: &Table, name: &str) -> Option<f64> {
    let row = table.json["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    row.get("error").unwrap().as_f64()
}

#[test]
fn the_truth_lies_within_two_errors_in_most_runs_but_not_all() {
    const RUNS: usize = 60;
    let scratch = Scratch::new();
    compile(&scratch, "mixes.c", &[]);
    let mut hits = BTreeMap::<String, usize>::new();
    for run in 0..RUNS {
        let conf = format!("lg_prof_sample:18,seed:{run},prof_prefix:{run}/,format:pprof,prof_leak:false");
        let truth = scratch.profiled("./mixes", &conf).run().expect_success().stdout;
        let table = top(&scratch, &[&run.to_string()]);
        for words in truth.lines().map(|line| Vec::from_iter(line.split(' '))) {
            let miss = table.flat(words[0]).abs_diff(words[1].parse().unwrap()) as f64;
            *hits.entry(words[0].into()).or_default() += usize::from(miss <= 2.0 * error_of(&table, words[0]).unwrap());
        }
    }
    let share = hits.values().sum::<usize>() as f64 / (5 * RUNS) as f64;
    assert!((0.92..0.985).contains(&share) && hits.values().all(|&hits| hits >= RUNS * 85 / 100), "{hits:?}");
}

#[test]
fn exact_figures_have_no_error_and_folded_stacks_cannot_tell() {
    let scratch = Scratch::new();
    compile(&scratch, "mixes.c", &[]);
    scratch.profiled("./mixes", "lg_prof_sample:0").run().expect_success();
    assert_eq!(error_of(&top(&scratch, &["."]), "small"), Some(0.0));
    assert!(!succeeds(&scratch, &["top", "."]).stdout.contains('±'));
    write(&scratch, "stacks.folded", FOLDED);
    assert_eq!(error_of(&top(&scratch, &["stacks.folded"]), "token"), None);
}

#[test]
fn a_heap_file_and_a_table_give_the_error_of_the_pprof_file() {
    let scratch = Scratch::new();
    compile(&scratch, "mixes.c", &[]);
    let error_with = |conf: &str, folder: &str| {
        let conf = format!("lg_prof_sample:18,seed:1,prof_prefix:{folder}/,{conf}");
        scratch.profiled("./mixes", &conf).run().expect_success();
        let table = top(&scratch, &[folder]);
        assert_eq!(table.json["estimated"], true);
        error_of(&table, "small").unwrap()
    };
    let recorded = error_with("format:pprof", "pprof");
    assert!((1.7e6..2.5e6).contains(&recorded), "{recorded}");
    assert!((error_with("format:heap", "heap") / recorded - 1.0).abs() < 0.01);
    assert_eq!(error_with("persist:true,prof_final:false", "live"), recorded);
    succeeds(&scratch, &["top", "pprof"]).expect_stdout("; margin ± ").expect_stdout("mixes.c:17  ± ");
}

#[test]
fn the_error_of_a_jemalloc_profile_follows_from_its_period() {
    require!("libjemalloc-dev");
    let scratch = Scratch::new();
    compile(&scratch, "mixes.c", &[]);
    under_jemalloc(&scratch, "./mixes", "prof_final:true,lg_prof_sample:14").run().expect_success();
    let table = top(&scratch, &["."]);
    let expected = (table.flat("small") as f64 * 16384.0).sqrt();
    assert!((error_of(&table, "small").unwrap() / expected - 1.0).abs() < 0.02, "{table:?}");
}

#[test]
fn samples_that_two_dumps_share_add_no_error_to_their_difference() {
    let scratch = Scratch::new();
    compile(&scratch, "servers.c", &[]);
    scratch.profiled("./servers", "lg_prof_sample:17,seed:1,format:pprof").arg("leak").run().expect_success();
    let [earlier, later] = [".m10.pb.gz", ".m11.pb.gz"].map(|end| scratch.file(end).to_str().unwrap().to_owned());
    let change = top(&scratch, &[&later, "--base", &earlier]);
    let of_new_samples = (change.flat("leak_here") as f64 * 131072.0).sqrt();
    assert!((error_of(&change, "leak_here").unwrap() / of_new_samples - 1.0).abs() < 0.02, "{change:?}");
}

#[test]
fn the_summary_gives_its_margin_where_that_matters() {
    let scratch = Scratch::new();
    compile(&scratch, "mixes.c", &[]);
    let has_margin = |conf| scratch.profiled("./mixes", conf).run().expect_success().stderr.contains("good to ± ");
    assert!(has_margin("lg_prof_sample:20,seed:1") && !has_margin("lg_prof_sample:12,seed:1"));
}
