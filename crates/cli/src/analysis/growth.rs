//! Takes each process's dumps as a time series, and ranks the stacks by how fast they keep growing.

use anyhow::Result;
use heapprof_format::units::{bytes, counted};
use heapprof_format::{SampleType, types};
use rustc_hash::FxHashMap;

use super::measure::duration;
use super::pool::{PoolValues, check_fractions_fit};
use super::{Pool, StackId, Stacks, Subject, Trend, add, sum};
use crate::profiles::source::{Dump, Series};

/// Of a longer series, this many dumps are read, evenly spread.
const MAX_DUMPS: usize = 128;

/// One dump of a series.
pub struct Point {
    /// The time since the first dump. If the times cannot be trusted, this is the dump's index.
    pub seconds: f64,
    /// All bytes in use, whatever the type and the filters.
    pub live: Option<i64>,
    pub resident: Option<i64>,
    /// Whether the resident size was noted some time before this dump.
    pub resident_is_old: bool,
    allocator_free: Option<i64>,
    is_final: bool,
    values: PoolValues,
}

/// One process's dumps over time.
pub struct History {
    pub process: String,
    /// How many dumps there are, which may be more than were read.
    pub dumps: usize,
    /// Whether the dumps' times can be trusted.
    pub is_timed: bool,
    /// The dumps that were read. There are at least two.
    pub points: Vec<Point>,
}

/// One stack over time. If it does the same in several processes, the figures are their sums.
pub struct Row {
    pub stack: StackId,
    pub trend: Trend,
    /// The change from the first dump to the last.
    pub rise: i64,
    /// The growth per second, or per dump if [`Growth::is_timed`] is false. It is zero unless the stack is growing.
    pub rate: f64,
    pub latest: i64,
    /// The stack's value at each dump, in the process where it reaches highest.
    pub values: Vec<i64>,
    pub processes: usize,
}

pub struct Growth {
    pub histories: Vec<History>,
    pub is_timed: bool,
    /// The stacks that keep growing, the fastest first.
    pub growing: Vec<Row>,
    /// The stacks that levelled off or that swing, the largest first.
    pub others: Vec<Row>,
    /// What else the reader should know, in a sentence or two each.
    pub findings: Vec<String>,
}

impl History {
    /// Adds the dumps to the pool, and returns the history of each process that has more than one.
    pub fn add_all(
        processes: &[Series],
        kind: &SampleType,
        pool: &mut Pool,
        subject: &mut Subject,
    ) -> Result<Vec<Self>> {
        let series = || processes.iter().map(dated_part).filter(|series| series.len() > 1);
        let is_timed = series().all(has_usable_times);
        let mut histories = Vec::new();
        for series in series() {
            let (dumps, read) = (series.len(), series.len().min(MAX_DUMPS));
            let mut points = Vec::new();
            for index in (0..read).map(|step| step * (dumps - 1) / (read - 1)) {
                let (dump, profile) = (&series[index], series[index].profile()?);
                if index == dumps - 1 {
                    subject.note_coverage(dump, &profile, processes.len() > 1);
                }
                let since_first = dump.origin.time.zip(series[0].origin.time).filter(|_| is_timed);
                let values = pool.add(dump, &profile, std::slice::from_ref(kind)).concat();
                check_fractions_fit(kind, &values)?;
                points.push(Point {
                    seconds: since_first.map_or(index as f64, |(now, first)| (now - first) as f64 / 1e9),
                    live: profile.column(types::INUSE_SPACE).map(|column| profile.total(column)),
                    resident: dump.origin.resident_bytes.and_then(|size| size.try_into().ok()),
                    resident_is_old: dump.origin.resident_is_old,
                    allocator_free: dump.origin.allocator_free_bytes.and_then(|size| size.try_into().ok()),
                    is_final: dump.is_final(),
                    values,
                });
            }
            histories.push(Self { process: series[dumps - 1].process.clone(), dumps, is_timed, points });
        }
        Ok(histories)
    }

    /// Describes the history, as in `12 dumps of app (pid 7693) over 11.0 s`.
    pub fn describe(&self) -> String {
        let span = self.points[self.points.len() - 1].seconds;
        let span = self.is_timed.then(|| format!(" over {}", duration(span * 1e9)));
        format!("{} of {}{}", counted(self.dumps as i64, "dump"), self.process, span.unwrap_or_default())
    }

    /// The points without the final dump, if enough others remain. A program that exits gives memory back.
    fn while_running(&self) -> &[Point] {
        match &self.points[..] {
            [before @ .., last] if last.is_final && before.len() >= 3 => before,
            all => all,
        }
    }

    /// Returns a row for each stack that changes, apart from those that grow by less than `least_rise`.
    fn rows(&self, stacks: &Stacks, least_rise: i64) -> Vec<Row> {
        let mut series = FxHashMap::<StackId, Vec<i64>>::default();
        for (index, point) in self.points.iter().enumerate() {
            for (stack, value) in stacks.kept(&point.values) {
                add(&mut series.entry(stack).or_insert_with(|| vec![0; self.points.len()])[index], value);
            }
        }
        let running = self.while_running().len();
        let row = |(stack, mut values): (StackId, Vec<i64>)| {
            // What grows all along is a leak even if a destructor frees it.
            if values.last() < values.get(running - 1) {
                values.truncate(running);
            }
            let (trend, latest) = (Trend::of(&values), values[values.len() - 1]);
            let rate = if let Trend::Growing { since } = trend { self.rate(&values, since) } else { 0.0 };
            let rise = latest.saturating_sub(values[0]);
            let is_noise = trend == Trend::Flat || trend.is_growing() && rise < least_rise;
            (!is_noise).then_some(Row { stack, trend, rise, rate, latest, values, processes: 1 })
        };
        series.into_iter().filter_map(row).collect()
    }

    /// The rate from the index `since` on. If growth has slowed to less than half of that, it is the rate of the later
    /// half.
    fn rate(&self, values: &[i64], since: usize) -> f64 {
        let last = values.len() - 1;
        let rate_from = |first: usize| {
            let seconds = self.points[last].seconds - self.points[first].seconds;
            (seconds > 0.0).then(|| (values[last] as f64 - values[first] as f64) / seconds)
        };
        let overall = rate_from(since).or(rate_from(0)).unwrap_or(0.0);
        rate_from((since + last) / 2).filter(|&recent| recent > 0.0 && recent < overall / 2.0).unwrap_or(overall)
    }

    /// Returns a finding if the resident size rose by much more than the live blocks did.
    fn resident_finding(&self) -> Option<String> {
        const NOTICEABLE: i64 = 4 << 20;
        let points = self.while_running();
        let (first, last) = (points.first()?, points.iter().rfind(|point| !point.resident_is_old)?);
        let resident = last.resident? - first.resident?;
        let live = last.live?.saturating_sub(first.live?);
        if resident < NOTICEABLE.max(first.resident? / 20) || live >= resident / 2 {
            return None;
        }
        let change = if live > 0 { format!("by only {}", bytes(live)) } else { "not at all".into() };
        let free = last.allocator_free.zip(first.allocator_free).map(|(now, before)| now - before);
        let evidence = match free {
            Some(free) if free >= resident / 2 => {
                format!(" The allocator's free memory rose by {}, which points to fragmentation.", bytes(free))
            }
            Some(_) => {
                " The allocator's free memory does not account for it, which speaks against fragmentation.".into()
            }
            None => String::new(),
        };
        Some(format!(
            "The resident size of {} rose by {}, and live blocks {change}: the rest is not a malloc leak. Likely causes \
             are fragmentation, memory taken with mmap, or a runtime's own pools (a garbage-collected heap, thread \
             stacks).{evidence}",
            self.process,
            bytes(resident)
        ))
    }
}

/// Drops a `.live` file from the end of a series, if there are enough dumps without it. Its time would spoil the rates.
fn dated_part(series: &Series) -> &[Dump] {
    match &series[..] {
        [dumps @ .., before, last] if last.is_undated() && !before.is_undated() && !dumps.is_empty() => {
            &series[..series.len() - 1]
        }
        all => all,
    }
}

/// Whether the dumps' times rise in their order. Copying gives files new times, in any order.
fn has_usable_times(series: &[Dump]) -> bool {
    let times: Option<Vec<_>> = series.iter().map(|dump| dump.origin.time).collect();
    times.is_some_and(|times| times.is_sorted() && times.first() < times.last())
}

impl Growth {
    pub fn of(histories: Vec<History>, stacks: &Stacks, subject: &Subject) -> Self {
        // Scaled values are rounded, which alone can move them by one.
        let least_rise = if subject.estimated { 2 } else { 1 };
        let mut merged = FxHashMap::<(StackId, bool), Row>::default();
        for row in histories.iter().flat_map(|history| history.rows(stacks, least_rise)) {
            let key = (row.stack, row.trend.is_growing());
            let row = match merged.remove(&key) {
                Some(other) => row.merge(other),
                None => row,
            };
            merged.insert(key, row);
        }
        let (mut growing, mut others): (Vec<_>, Vec<_>) = merged.into_values().partition(|row| row.trend.is_growing());
        growing.sort_by(|left, right| right.rate.total_cmp(&left.rate).then(left.stack.cmp(&right.stack)));
        others.sort_by_key(|row| (std::cmp::Reverse(row.highest()), row.stack));

        let is_timed = histories.iter().all(|history| history.is_timed);
        let mut findings: Vec<_> = histories.iter().filter_map(History::resident_finding).collect();
        if histories.iter().all(|history| history.dumps < 4) {
            findings.push("With fewer than 4 dumps, a cache that is filling looks like a leak.".into());
        }
        if !is_timed {
            findings.push("The files' times do not follow the order of the dumps, so rates are for each dump.".into());
        }
        Self { histories, is_timed, growing, others, findings }
    }

    /// The rise of the stacks that keep growing.
    pub fn total(&self) -> i64 {
        sum(self.growing.iter().map(|row| row.rise))
    }
}

impl Row {
    pub fn highest(&self) -> i64 {
        self.values.iter().copied().max().unwrap_or(0)
    }

    /// Sums the rows of one stack in two processes. The trend and the values are those of the larger.
    fn merge(self, other: Self) -> Self {
        let (mut larger, smaller) = if self.highest() >= other.highest() { (self, other) } else { (other, self) };
        add(&mut larger.rise, smaller.rise);
        add(&mut larger.latest, smaller.latest);
        larger.rate += smaller.rate;
        larger.processes += smaller.processes;
        larger
    }
}
