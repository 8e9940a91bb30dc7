//! Turning a process's snapshots into levels, growth and rates.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use heapprof_format::table::Snapshot;
use heapprof_format::{Profile, ProfileKind, types};
use rustc_hash::FxHashMap;

use crate::analysis::sum;
use crate::process::live::{Process, Sampling};
use crate::profiles::change::{Key, change};
use crate::profiles::names::Names;

/// More than the widest terminal shows.
const HISTORY: usize = 512;

/// What one stack, or the whole process, has done.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub live: i64,
    /// Live bytes since the baseline.
    pub growth: i64,
    /// Bytes allocated each second, since the reading before. The first reading has none.
    pub rate: Option<i64>,
}

/// A function that a CPU was found in, since the reading before.
pub struct CpuRow {
    /// Of one CPU.
    pub share: f64,
    /// Its most frequent stack, as an index into the CPU profile's samples.
    pub sample: usize,
}

/// The process at one moment.
pub struct Reading {
    /// Named.
    pub heap: Profile,
    /// One for each of the heap's samples.
    pub stacks: Vec<Figures>,
    pub total: Figures,
    /// Named, and with the busiest function first.
    pub cpu: Option<(Profile, Vec<CpuRow>)>,
    pub sampling: Sampling,
    taken: Instant,
    keys: Vec<Key>,
    allocated: FxHashMap<Key, i64>,
    raw_cpu: Option<Profile>,
}

pub struct Tracker {
    pub process: Process,
    pub reading: Reading,
    /// Live bytes at each reading, the latest last.
    pub history: VecDeque<i64>,
    /// When growth was zero.
    pub baseline_time: Instant,
    /// Why names are missing.
    pub warnings: Vec<String>,
    baseline: FxHashMap<Key, i64>,
    names: Names,
}

impl Tracker {
    pub fn new(process: Process) -> Result<Self> {
        let mut names = Names::new(process.pid());
        names.symbolizer.take_warnings();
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
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }
}

impl Reading {
    fn new(mut snapshot: Snapshot, before: Option<&mut Self>, names: &mut Names) -> Self {
        let taken = Instant::now();
        let (header, raw_cpu) = (snapshot.header.clone(), snapshot.take(ProfileKind::Cpu));
        let mut heap = snapshot.into_heap();
        let locations = names.apply(&mut heap);
        let key = |stack: &[heapprof_format::LocationId]| {
            Key::of(stack.iter().map(|id| locations[id.index()]).collect::<Vec<_>>())
        };
        let keys: Vec<_> = heap.samples.iter().map(|sample| key(&sample.stack)).collect();
        let values = |name| heap.column(name).into_iter().flat_map(|at| heap.samples.iter().map(move |s| s.values[at]));
        let allocated: FxHashMap<_, _> = keys.iter().copied().zip(values(types::ALLOC_SPACE)).collect();

        let seconds = before.as_ref().map(|before| (taken - before.taken).as_secs_f64());
        let rate = |key| {
            let bytes = allocated[key] - before.as_ref()?.allocated.get(key).unwrap_or(&0);
            Some((bytes.max(0) as f64 / seconds?) as i64)
        };
        let figures = |(key, live)| Figures { live, growth: 0, rate: rate(key) };
        let stacks: Vec<_> = keys.iter().zip(values(types::INUSE_SPACE)).map(figures).collect();
        let total = Figures {
            live: sum(stacks.iter().map(|stack| stack.live)),
            growth: 0,
            rate: seconds.map(|_| sum(stacks.iter().filter_map(|stack| stack.rate))),
        };

        let cpu = before.and_then(|before| before.raw_cpu.take()).zip(raw_cpu.clone()).zip(seconds);
        let cpu = cpu.map(|((earlier, later), seconds)| cpu_rows(change(earlier, later), seconds, names));
        Self { heap, stacks, total, cpu, sampling: Sampling::of(&header), taken, keys, allocated, raw_cpu }
    }

    pub fn samples_cpu(&self) -> bool {
        self.raw_cpu.is_some()
    }
}

fn cpu_rows(mut profile: Profile, seconds: f64, names: &mut Names) -> (Profile, Vec<CpuRow>) {
    names.apply(&mut profile);
    let column = profile.column(types::CPU).unwrap_or_default();
    profile.samples.sort_by_key(|sample| std::cmp::Reverse(sample.values[column]));
    let mut by_function = FxHashMap::default();
    for (index, sample) in profile.samples.iter().enumerate() {
        // Code without names is taken a module at a time.
        let place = sample
            .stack
            .first()
            .map(|&id| profile[id].lines.first().map(|line| line.function).ok_or(profile[id].mapping));
        let row = by_function.entry(place).or_insert(CpuRow { share: 0.0, sample: index });
        row.share += sample.values[column] as f64 / 1e9 / seconds;
    }
    let mut rows: Vec<_> = by_function.into_values().collect();
    rows.sort_by(|a, b| b.share.total_cmp(&a.share).then(a.sample.cmp(&b.sample)));
    (profile, rows)
}
