//! Turns a process's snapshots into live bytes, growth and rates.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use heapprof_format::table::Snapshot;
use heapprof_format::{LocationId, Profile, ProfileKind, types};
use rustc_hash::FxHashMap;

use crate::analysis::sum;
use crate::process::live::{Process, Sampling};
use crate::profiles::change::{Key, change};
use crate::profiles::name_cache::NameCache;

/// How many readings the sparkline keeps, which is more than the widest terminal shows.
const MAX_HISTORY: usize = 512;

/// The figures of one stack, or of the whole process.
#[derive(Clone, Copy, Default)]
pub struct HeapFigures {
    pub live: i64,
    /// The change in live bytes since the baseline.
    pub growth: i64,
    /// The bytes allocated per second since the previous reading. It is `None` in the first reading.
    pub rate: Option<i64>,
}

/// A function in which CPU time was sampled since the previous reading.
pub struct CpuRow {
    /// The function's time, as a fraction of one CPU.
    pub share: f64,
    /// The function's most frequent stack, as an index into the CPU profile's samples.
    pub sample: usize,
}

/// The process at one moment.
pub struct Reading {
    /// The heap profile, symbolized.
    pub heap: Profile,
    /// The figures of each of the heap profile's samples.
    pub stacks: Vec<HeapFigures>,
    pub total: HeapFigures,
    /// The CPU time since the previous reading, symbolized, and its rows with the busiest function first.
    pub cpu: Option<(Profile, Vec<CpuRow>)>,
    pub sampling: Sampling,
    taken: Instant,
    /// The key of each sample's stack, by which it is found in other readings.
    keys: Vec<Key>,
    /// The bytes that each stack has allocated so far.
    allocated: FxHashMap<Key, i64>,
    /// The cumulative CPU profile, for the next reading to subtract.
    raw_cpu: Option<Profile>,
}

pub struct Tracker {
    pub process: Process,
    pub reading: Reading,
    /// The live bytes at each reading, the latest last.
    pub history: VecDeque<i64>,
    /// The time from which growth is counted.
    pub baseline_time: Instant,
    /// The symbolizer's warnings, which say why names are missing.
    pub warnings: Vec<String>,
    baseline: FxHashMap<Key, i64>,
    names: NameCache,
}

impl Tracker {
    pub fn new(process: Process) -> Result<Self> {
        let mut names = NameCache::new(process.pid());
        names.symbolizer.keep_warnings();
        let reading = Reading::new(process.snapshot()?, None, &mut names);
        let (history, warnings, baseline) = Default::default();
        let mut tracker = Self { process, baseline_time: reading.taken, reading, history, warnings, baseline, names };
        tracker.reset_growth();
        tracker.note_reading();
        Ok(tracker)
    }

    pub fn refresh(&mut self) -> Result<()> {
        let snapshot = self.process.snapshot()?;
        let is_same_program = snapshot.heap().origin.started == self.reading.heap.origin.started;
        self.reading = Reading::new(snapshot, is_same_program.then_some(&mut self.reading), &mut self.names);
        if !is_same_program {
            self.history.clear();
            self.reset_growth();
        }
        self.note_reading();
        Ok(())
    }

    /// Makes the latest reading the baseline.
    pub fn reset_growth(&mut self) {
        let reading = &self.reading;
        self.baseline = reading.keys.iter().copied().zip(reading.stacks.iter().map(|stack| stack.live)).collect();
        self.baseline_time = reading.taken;
        self.measure_growth();
    }

    pub fn baseline_age(&self) -> std::time::Duration {
        self.reading.taken - self.baseline_time
    }

    fn measure_growth(&mut self) {
        let reading = &mut self.reading;
        for (stack, key) in reading.stacks.iter_mut().zip(&reading.keys) {
            stack.growth = stack.live - self.baseline.get(key).unwrap_or(&0);
        }
        reading.total.growth = sum(reading.stacks.iter().map(|stack| stack.growth));
    }

    fn note_reading(&mut self) {
        self.measure_growth();
        self.warnings.extend(self.names.symbolizer.take_warnings());
        self.history.push_back(self.reading.total.live);
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
    }
}

impl Reading {
    fn new(mut snapshot: Snapshot, before: Option<&mut Self>, names: &mut NameCache) -> Self {
        let taken = Instant::now();
        let (header, raw_cpu) = (snapshot.header.clone(), snapshot.take(ProfileKind::Cpu));
        let mut heap = snapshot.into_heap();
        let locations = names.apply(&mut heap);
        let key = |stack: &[LocationId]| Key::of(stack.iter().map(|id| locations[id.index()]).collect::<Vec<_>>());
        let keys: Vec<_> = heap.samples.iter().map(|sample| key(&sample.stack)).collect();
        let values = |name| heap.column(name).into_iter().flat_map(|at| heap.samples.iter().map(move |s| s.values[at]));
        let allocated: FxHashMap<_, _> = keys.iter().copied().zip(values(types::ALLOC_SPACE)).collect();

        let seconds = before.as_ref().map(|before| (taken - before.taken).as_secs_f64());
        let rate = |key| {
            let bytes = allocated[key] - before.as_ref()?.allocated.get(key).unwrap_or(&0);
            Some((bytes.max(0) as f64 / seconds?) as i64)
        };
        let figures = |(key, live)| HeapFigures { live, growth: 0, rate: rate(key) };
        let stacks: Vec<_> = keys.iter().zip(values(types::INUSE_SPACE)).map(figures).collect();
        let total = HeapFigures {
            live: sum(stacks.iter().map(|stack| stack.live)),
            growth: 0,
            rate: seconds.map(|_| sum(stacks.iter().filter_map(|stack| stack.rate))),
        };

        let earlier_cpu = before.and_then(|before| before.raw_cpu.take());
        let cpu = match (earlier_cpu, &raw_cpu, seconds) {
            (Some(earlier), Some(later), Some(seconds)) => {
                Some(cpu_rows(change(earlier, later.clone()), seconds, names))
            }
            _ => None,
        };
        Self { heap, stacks, total, cpu, sampling: Sampling::of(&header), taken, keys, allocated, raw_cpu }
    }

    pub fn samples_cpu(&self) -> bool {
        self.raw_cpu.is_some()
    }
}

fn cpu_rows(mut profile: Profile, seconds: f64, names: &mut NameCache) -> (Profile, Vec<CpuRow>) {
    names.apply(&mut profile);
    let column = profile.column(types::CPU).unwrap_or_default();
    profile.samples.sort_by_key(|sample| std::cmp::Reverse(sample.values[column]));
    let mut by_function = FxHashMap::default();
    for (index, sample) in profile.samples.iter().enumerate() {
        // Samples are grouped by their innermost function, or by its module if the function has no name.
        let function_or_module =
            |&id: &LocationId| profile[id].lines.first().map(|line| line.function).ok_or(profile[id].mapping);
        let place = sample.stack.first().map(function_or_module);
        let row = by_function.entry(place).or_insert(CpuRow { share: 0.0, sample: index });
        row.share += sample.values[column] as f64 / 1e9 / seconds;
    }
    let mut rows: Vec<_> = by_function.into_values().collect();
    rows.sort_by(|a, b| b.share.total_cmp(&a.share).then(a.sample.cmp(&b.sample)));
    (profile, rows)
}
