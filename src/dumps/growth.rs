//! What falls due as the program allocates: interval dumps, high-water dumps, and a persisted table's resident size.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Reason;
use crate::lifecycle::{exit, live_file};
use crate::settings::{self, Naming, Settings};
use crate::tables::marks::{self, Level, NEVER};
use crate::{errand, report, thread};

/// Without a floor, `prof_gdump` would write a hundred profiles of a program's first few blocks.
const FIRST_HIGH_WATER: u64 = 64 << 10;
/// The resident size is noted again after this much growth, or a 64th of the heap if that is more.
const STAMP_GROWTH: u64 = 1 << 20;
/// It can also grow while the live bytes do not.
const STAMP_INTERVAL: u64 = 64 << 20;

/// The bytes at which each thing was last done. Only errands change them.
static INTERVAL_DUMP_AT: AtomicU64 = AtomicU64::new(0);
static HIGH_WATER: AtomicU64 = AtomicU64::new(0);
static STAMP_ALLOCATED: AtomicU64 = AtomicU64::new(0);
static STAMP_LIVE: AtomicU64 = AtomicU64::new(0);

pub fn start(settings: &Settings) {
    for level in [&INTERVAL_DUMP_AT, &HIGH_WATER, &STAMP_ALLOCATED, &STAMP_LIVE] {
        level.store(0, Relaxed);
    }
    if live_file::path().is_some() {
        report::stamp();
    }
    marks::start(nearest_marks(settings));
}

fn dump_marks(settings: &Settings) -> Level {
    let (last, high) = (INTERVAL_DUMP_AT.load(Relaxed), HIGH_WATER.load(Relaxed));
    let by_tenth = settings.dumps_at_peaks.then(|| (high + high.div_ceil(10)).max(FIRST_HIGH_WATER));
    let by_step = settings.peak_step.map(|step| high.saturating_add(step));
    Level {
        allocated: settings.interval.map_or(NEVER, |interval| (last / interval + 1).saturating_mul(interval)),
        live: by_tenth.into_iter().chain(by_step).min().unwrap_or(NEVER),
    }
}

fn stamp_marks() -> Level {
    let live = STAMP_LIVE.load(Relaxed);
    let marks = Level {
        allocated: STAMP_ALLOCATED.load(Relaxed).saturating_add(STAMP_INTERVAL),
        live: live + STAMP_GROWTH.max(live / 64),
    };
    live_file::path().map_or(Level { allocated: NEVER, live: NEVER }, |_| marks)
}

fn nearest_marks(settings: &Settings) -> Level {
    let (dump, stamp) = (dump_marks(settings), stamp_marks());
    Level { allocated: dump.allocated.min(stamp.allocated), live: dump.live.min(stamp.live) }
}

/// For the slow path, once it has let go of its locks. What cannot be done now stays due for the next sample, so
/// nobody waits for another thread's dump.
#[cold]
pub fn mark_reached() {
    let Some(settings) = settings::get() else { return };
    if thread::current().is_guarded() || errand::is_taken() || !exit::has_own_profile() {
        return;
    }
    super::unattended(errand::run_if_free, || {
        let (level, dump, stamp) = (marks::reached(), dump_marks(settings), stamp_marks());
        let (is_interval, is_high) = (level.allocated >= dump.allocated, level.live >= dump.live);
        // gperftools has one series of files, and measures growth from the highest of them.
        let is_one_series = settings.naming == Naming::Gperftools;
        if is_interval {
            INTERVAL_DUMP_AT.store(level.allocated, Relaxed);
        }
        if is_high || is_interval && is_one_series {
            HIGH_WATER.fetch_max(level.live, Relaxed);
        }
        if level.allocated >= stamp.allocated || level.live >= stamp.live {
            STAMP_ALLOCATED.store(level.allocated, Relaxed);
            STAMP_LIVE.store(level.live, Relaxed);
            report::stamp();
        }
        // First, so that a dump that runs out of memory is not tried again at every sample.
        marks::raise(nearest_marks(settings));
        if is_interval {
            super::write_or_say(Reason::Interval, None);
        }
        if is_high && !(is_interval && is_one_series) {
            super::write_or_say(Reason::HighWater, None);
        }
    });
}
