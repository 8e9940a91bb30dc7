//! Grafana's Alloy subtracts one scrape from the next, and knows a stack by its addresses alone.

mod subjects;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use heapprof_format::proto;
use heapprof_testkit::{Run, Scratch, repository, require};
use prost::Message;
use subjects::{Holder, request, serve};

const ALLOC_SPACE: usize = 1;

fn start_ruby(scratch: &Scratch) -> Holder {
    let script = repository("crates/cli/tests/programs/same_native_stack.rb");
    Holder::by(scratch.profiled("ruby", "lg_prof_sample:0").arg(script))
}

/// The message as other readers see it. Our own reader would put the addresses back to zero.
fn decode(gzipped: &[u8]) -> proto::Profile {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
    proto::Profile::decode(&bytes[..]).unwrap()
}

fn scrape(port: u16) -> proto::Profile {
    decode(&request(port, "GET /debug/pprof/allocs").1)
}

/// The name, the file and the line of a location's innermost function.
fn source_of(profile: &proto::Profile, location: &proto::Location) -> Option<(String, String, i64)> {
    let text = |index: i64| String::from_utf8_lossy(&profile.string_table[index as usize]).into_owned();
    let line = location.line.first()?;
    let function = &profile.function[line.function_id as usize - 1];
    Some((text(function.name), text(function.filename), line.line))
}

fn stack<'a>(profile: &'a proto::Profile, sample: &'a proto::Sample) -> impl Iterator<Item = &'a proto::Location> {
    sample.location_id.iter().map(|&id| &profile.location[id as usize - 1])
}

/// What Alloy charges to `method`: samples with equal addresses are summed, and the first of them gets the change.
fn change_under(method: &str, before: &proto::Profile, after: &proto::Profile) -> i64 {
    let key = |profile, sample| stack(profile, sample).map(|location| location.address).collect::<Vec<_>>();
    let mut changes = HashMap::<_, i64>::new();
    for (profile, sign) in [(before, -1), (after, 1)] {
        for sample in &profile.sample {
            *changes.entry(key(profile, sample)).or_default() += sign * sample.value[ALLOC_SPACE];
        }
    }
    let is_method = |location| source_of(after, location).is_some_and(|(name, ..)| name == method);
    let charged = |sample| changes.remove(&key(after, sample)).filter(|_| stack(after, sample).any(is_method));
    after.sample.iter().filter_map(charged).sum()
}

fn script_addresses(profile: &proto::Profile) -> BTreeMap<(String, String, i64), u64> {
    let unmapped = profile.location.iter().filter(|location| location.mapping_id == 0);
    let named = unmapped.filter_map(|location| Some((source_of(profile, location)?, location.address)));
    named.filter(|((name, ..), _)| ["leaky", "innocent", "String#*"].contains(&name.as_str())).collect()
}

#[test]
fn a_scraper_that_goes_by_addresses_charges_each_ruby_method_its_own_bytes() {
    require!("ruby");
    let scratch = Scratch::new();
    let mut ruby = start_ruby(&scratch);
    let (_server, port) = serve(&scratch, &ruby.pid);
    let before = scrape(port);
    ruby.step('g');
    let after = scrape(port);
    let [leaky, innocent] = ["leaky", "innocent"].map(|name| change_under(name, &before, &after));
    assert!((50_000_000..51_000_000).contains(&leaky), "{leaky}");
    assert!((100_000..200_000).contains(&innocent), "{innocent}");
}

#[test]
fn a_ruby_frame_has_one_address_in_every_process_and_nobody_takes_it_for_code() {
    require!("ruby", "golang-go");
    let scratch = Scratch::new();
    let ruby = start_ruby(&scratch);
    let (_server, port) = serve(&scratch, &ruby.pid);
    let scraped = script_addresses(&scrape(port));
    assert_eq!(scraped.len(), 3, "{scraped:?}");
    assert!(scraped.values().all(|&address| (1 << 57..1 << 63).contains(&address)), "{scraped:x?}");

    let mut other = start_ruby(&scratch);
    drop(other.running.child.stdin.take());
    other.running.finish().expect_success();
    let file = scratch.file(".f.pb.gz");
    assert_eq!(script_addresses(&decode(&std::fs::read(&file).unwrap())), scraped);

    let mut pprof = scratch.command("go");
    let table = pprof.args(["tool", "pprof", "-top", "-cum", "-lines"]).arg(&file).run().expect_success().stdout;
    let is_leaky = |line: &str| line.contains("leaky") && line.ends_with("same_native_stack.rb:4");
    assert!(table.lines().any(is_leaky), "{table}");
}
