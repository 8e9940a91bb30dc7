//! The statistics of `stats_print` and `heapprof_stats_print`.

pub mod allocator;
mod deadline;
mod footprint;
pub mod histogram;

use heapprof_format::table::Snapshot;
use heapprof_format::table::layout::Field;
use heapprof_format::units::{bytes, counted, printable};
use heapprof_format::{summary, types};

use self::allocator::Usage;
use crate::lifecycle::{exit, family};
use crate::report::{self, log};
use crate::sampler::policy;
use crate::settings::{self, Settings};
use crate::sys::{PageVec, process};
use crate::tables::{ledger, shared};
use crate::{errand, private_heap};

const LINE_WIDTH: usize = 100;

/// For `exit`, outside an errand: asks the allocator, but only if the answer is going to be printed.
pub fn prepare_for_exit() {
    let Some(settings) = settings::get().filter(|_| exit::has_own_profile()) else { return };
    let is_puzzling = |resident| summary::is_mostly_elsewhere(resident, ledger::settled_live_bytes());
    if settings.prints_stats {
        allocator::ask_at_exit(2_000_000_000);
    } else if settings.prints_summary && process::resident_bytes().is_some_and(|resident| is_puzzling(resident as i64))
    {
        allocator::ask_at_exit(100_000_000);
    }
}

/// In the errand of exit, ahead of the final profile.
pub fn at_exit() {
    allocator::note(allocator::answer_at_exit());
    if settings::get().is_some_and(|settings| settings.prints_stats && (family::is_first() || settings.children_print))
    {
        log::say_lines(&lines(true, allocator::answer_at_exit()));
    }
}

/// Says the statistics, or with `wants_text` returns them as a string that ends with a NUL, for use outside the errand.
pub fn on_request(is_profiled: bool, wants_text: bool) -> Option<PageVec<u8>> {
    let usage = is_profiled.then(allocator::ask_for_caller).flatten();
    let deliver = |lines: Vec<String>| {
        if !wants_text {
            log::say_lines(&lines);
            return None;
        }
        let mut text = PageVec::EMPTY;
        text.append((lines.join("\n") + "\n\0").as_bytes()).map(|_| text)
    };
    let delivered = errand::run(|| {
        let text = deliver(lines(is_profiled, usage));
        private_heap::trim();
        text
    });
    delivered.inspect_err(|failure| log::say_briefly(format_args!("No statistics: {failure}"))).ok()?
}

fn lines(is_profiled: bool, usage: Option<Usage>) -> Vec<String> {
    // Before the snapshot, which takes memory of its own for a moment.
    let own = footprint::resident_bytes();
    let mut lines = match is_profiled.then(|| (report::stamp(), shared::snapshot()).1) {
        Some(Ok(snapshot)) => figures(&snapshot, usage, own),
        Some(Err(error)) => vec![format!("No statistics: {error}")],
        None => vec!["No statistics: this process is not profiled".into()],
    };
    lines.extend(settings::get().map(settings_in_force).unwrap_or_default());
    lines
}

fn figures(snapshot: &Snapshot, usage: Option<Usage>, own: Option<u64>) -> Vec<String> {
    let (header, heap) = (&snapshot.header, snapshot.heap());
    let about = if heap.coverage.estimated { "~" } else { "" };
    let total = |name, noun| format!("{about}{}", counted(heap.column(name).map_or(0, |at| heap.total(at)), noun));
    let size = |count: u64| bytes(count as i64);
    let rate = match header.get(Field::SamplePeriod) {
        0 | 1 => "every allocation".into(),
        period => format!("one sample in {}", size(period)),
    };
    let gaps = if heap.coverage.partial { "; part of the heap was left out" } else { "" };
    let answer = usage.map_or("its figures are not available here".into(), |Usage { mapped, free }| {
        format!("{} mapped, {} free", size(mapped), size(free))
    });
    let own = own.map_or("unknown".into(), |own| format!("about {} resident", size(own)));
    let rows = [
        ("Allocated", format!("{} in {}", total(types::ALLOC_SPACE, "byte"), total(types::ALLOC_OBJECTS, "object"))),
        ("In use", format!("{} in {}", total(types::INUSE_SPACE, "byte"), total(types::INUSE_OBJECTS, "object"))),
        ("Peak", total(types::PEAK_SPACE, "byte")),
        ("Sampling", format!("{}, {rate}{gaps}", if policy::is_active() { "on" } else { "off" })),
        ("Dropped samples", heap.coverage.dropped_samples.to_string()),
        (
            "Stacks",
            format!("{}; {} cut short", heap.samples.len(), counted(header.get(Field::ShortStacks) as i64, "walk")),
        ),
        ("Next allocator", format!("{}; {answer}", allocator::name())),
        ("Resident size", heap.origin.resident_bytes.map_or("unknown".into(), size)),
        ("Own memory", format!("{own}; the stack table has {}", size(header.get(Field::Used)))),
    ];
    let mut lines = vec![format!("Statistics of {}", summary::process_name(heap))];
    lines.extend(rows.map(|(name, value)| format!("  {:17}{value}", format!("{name}:"))));
    lines.extend(heap.coverage.warnings().iter().map(|warning| format!("  {}", printable(warning))));
    lines.extend(histogram::lines(about).iter().map(|line| format!("  {line}")));
    lines
}

fn settings_in_force(settings: &Settings) -> Vec<String> {
    let mut lines = vec!["  Settings:".to_owned()];
    for item in settings.in_force() {
        match lines.last_mut().filter(|line| line.len() + item.len() < LINE_WIDTH) {
            Some(line) => *line += &format!(" {item}"),
            None => lines.push(format!("    {item}")),
        }
    }
    lines
}
