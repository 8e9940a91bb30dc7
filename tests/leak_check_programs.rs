//! `leak_check` on Debian's own programs: stack by stack, nothing is lost that valgrind finds reachable.

use std::collections::BTreeMap;

use heapprof_format::{summary, types};
use heapprof_testkit::{Run, Scratch, read_profile, require};

/// Lost blocks, by the innermost calls of their stacks. A call is known by its place in its page, which is the same
/// wherever its module was loaded.
type Losses = BTreeMap<Vec<u64>, i64>;

fn add(losses: &mut Losses, calls: impl Iterator<Item = u64>, blocks: i64) {
    *losses.entry(calls.take(3).map(|address| address % 4096).collect()).or_default() += blocks;
}

fn valgrinds(scratch: &Scratch, command: &[&str]) -> Losses {
    let options = ["--leak-check=full", "--show-leak-kinds=definite,indirect"];
    let format = ["--read-inline-info=no", "--show-below-main=yes", "--num-callers=4", "--xml=yes", "--xml-file=found"];
    scratch.valgrind().args(options).args(format).args(command).run().expect_success();
    let report = std::fs::read_to_string(scratch.join("found")).unwrap();
    let mut losses = Losses::new();
    for error in report.split("<error>").filter(|error| error.contains("<kind>Leak_")) {
        let values = |tag| error.split(tag).skip(1).map(|rest: &str| rest.split('<').next().unwrap());
        let calls = values("<ip>0x").skip(1).map(|address| u64::from_str_radix(address, 16).unwrap());
        add(&mut losses, calls, values("<leakedblocks>").next().unwrap().parse().unwrap());
    }
    losses
}

/// Returns how many blocks are lost.
fn expect_no_false_leak(command: &[&str]) -> i64 {
    let scratch = Scratch::new();
    let expected = valgrinds(&scratch, command);
    scratch.profiled(command[0], "leak_check:true,interpreter:false").args(&command[1..]).run().expect_success();
    let profile = read_profile(&scratch.file(".pb.gz"));
    assert!(profile.column(types::LOST_SPACE).is_some() && profile.coverage.warnings().is_empty());
    let mut found = Losses::new();
    for leak in summary::leaks(&profile, &profile.samples) {
        add(&mut found, profile.samples[leak.index].stack.iter().map(|&id| profile[id].address), leak.objects);
    }
    for (calls, blocks) in &found {
        assert!(
            Some(blocks) <= expected.get(calls),
            "{command:?}: {blocks} at {calls:x?}, not {:?}",
            expected.get(calls)
        );
    }
    found.values().sum()
}

#[test]
fn git_sqlite_and_ruby_lose_nothing_that_valgrind_finds_reachable() {
    require!("valgrind", "git", "sqlite3", "ruby");
    expect_no_false_leak(&["git", "init", "--quiet"]);
    expect_no_false_leak(&["sqlite3", ":memory:", "CREATE TABLE t(a); INSERT INTO t VALUES (1); SELECT * FROM t"]);
    // At a usual exit Ruby 3.1 unmaps the lower half of its heap pages, and valgrind lays those out in reverse.
    expect_no_false_leak(&["ruby", "--disable-gems", "-e", "(1..1000).map(&:to_s); Thread.new { sleep }; exit! 0"]);
}

#[test]
fn the_leaks_of_perl_and_sort_are_ones_that_valgrind_finds() {
    require!("valgrind");
    assert!(expect_no_false_leak(&["perl", "-e", "my %lists = map { $_, [$_] } 1..1000"]) > 0);
    assert!(expect_no_false_leak(&["sort", "/dev/null"]) > 0);
}
