//! The rows of the page's table of processes, each with its own part of the figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heapprof_format::units::bytes;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::Page;
use super::packed_column::{joined, packed_column};
use crate::analysis::{Measure, ProcessFigures, ProcessRow, StackId, add};
use crate::render::process_table::brief;

const TITLE_CHARACTERS: usize = 120;

/// `order` lists the stacks as the page numbers them. The processes that leak come first, then those that grew most, and
/// then the largest.
pub fn of(page: &Page, order: &[StackId]) -> Vec<Value> {
    let rows = &page.subject.process_rows;
    let histories = history_of_each(page);
    let is_leaking = |process: usize| {
        let judged = page.growth.as_ref().zip(histories[process]);
        judged.is_some_and(|(growth, history)| !growth.processes[history].1.growing.is_empty())
    };
    let mut ranked: Vec<_> = (0..page.processes.len()).collect();
    ranked.sort_by_key(|&process| {
        let ProcessRow { change, size, .. } = rows[process];
        Reverse((is_leaking(process), change.unwrap_or(0).max(0), size))
    });

    let numbers: FxHashMap<_, _> = order.iter().copied().zip(0..).collect();
    let describe = |process: usize| {
        let row = &rows[process];
        let unit = page.columns[page.shown_type].0.unit.clone();
        let measure = Measure { name: String::new(), unit, estimated: row.is_estimated, is_change: false };
        let own_pid = row.pid.filter(|_| rows.iter().filter(|other| other.pid == row.pid).count() == 1);
        json!({
            "key": own_pid.map_or(format!("n{}", process + 1), |pid| pid.to_string()),
            "pid": row.pid,
            "title": brief(&row.title, TITLE_CHARACTERS),
            "state": row.state.name(),
            "size": row.size.map_or("?".into(), |size| measure.show(size)),
            "growth": row.change.map(|change| measure.show_change(change)).unwrap_or_default(),
            "resident": row.resident.map(bytes).unwrap_or_default(),
            "history": histories[process],
            "part": (!page.is_change()).then(|| part(page, &page.processes[process], &numbers)),
        })
    };
    ranked.into_iter().map(describe).collect()
}

/// Returns the index of each process's history. A process with only one dump has none.
fn history_of_each(Page { processes, growth, .. }: &Page) -> Vec<Option<usize>> {
    let histories = growth.iter().flat_map(|growth| &growth.processes);
    let mut unclaimed: Vec<_> = histories.map(|(history, _)| &history.process).enumerate().collect();
    let claim = |process: &ProcessFigures| {
        let position = unclaimed.iter().position(|&(_, name)| process.dumps > 1 && *name == process.name)?;
        Some(unclaimed.remove(position).0)
    };
    processes.iter().map(claim).collect()
}

/// Writes the figures of one process, for only the stacks that it has. `numbers` gives each stack's number in the page.
fn part(page: &Page, process: &ProcessFigures, numbers: &FxHashMap<StackId, usize>) -> Value {
    let type_count = page.columns.len();
    let mut by_stack = BTreeMap::<usize, Vec<(i64, f64)>>::new();
    for (sample_type, (_, whole)) in page.columns.iter().enumerate() {
        for (stack, estimate) in process.estimates(sample_type, &page.stacks) {
            let Some(&number) = numbers.get(&stack) else { continue };
            let (value, variance) =
                &mut by_stack.entry(number).or_insert_with(|| vec![(0, 0.0); type_count])[sample_type];
            add(value, estimate.value);
            if whole.variances.is_some() {
                *variance += estimate.variance;
            }
        }
    }
    let column = |sample_type| packed_column(&Vec::from_iter(by_stack.values().map(|figures| figures[sample_type])));
    json!({"stacks": joined(by_stack.keys()), "columns": Vec::from_iter((0..type_count).map(column))})
}
