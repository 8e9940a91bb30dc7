//! Noticing when the bytes allocated, or the bytes live, reach a mark.
//!
//! Each stripe of the ledger gets an allowance of bytes within which neither mark can be reached, and touches what is
//! shared only when that is spent. So one thread notices at the very allocation, and several up to 64 KiB each later.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ledger::LAG_BYTES;

/// A mark that is not set.
pub const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Level {
    pub allocated: u64,
    pub live: u64,
}

static ALLOCATED_MARK: AtomicU64 = AtomicU64::new(NEVER);
static LIVE_MARK: AtomicU64 = AtomicU64::new(NEVER);
static ALLOCATED: AtomicU64 = AtomicU64::new(0);
static LIVE_WHEN_REACHED: AtomicU64 = AtomicU64::new(0);

pub struct Allowance {
    left: i64,
    granted: i64,
}

impl Allowance {
    pub const SPENT: Self = Self { left: 0, granted: 0 };

    /// Counts an allocation, which `live` includes. Returns whether a mark has been reached.
    #[inline(always)]
    pub fn spend(&mut self, bytes: u64, live: impl FnOnce() -> i64) -> bool {
        self.left = self.left.wrapping_sub(bytes as i64);
        self.left <= 0 && self.renew(live().max(0) as u64)
    }

    #[cold]
    fn renew(&mut self, live: u64) -> bool {
        let spent = self.granted.wrapping_sub(self.left) as u64;
        let allocated = ALLOCATED.fetch_add(spent, Relaxed).wrapping_add(spent);
        let room = match (ALLOCATED_MARK.load(Relaxed), LIVE_MARK.load(Relaxed)) {
            (NEVER, NEVER) => i64::MAX,
            (allocated_mark, live_mark) => {
                allocated_mark.saturating_sub(allocated).min(live_mark.saturating_sub(live)).min(LAG_BYTES as u64)
                    as i64
            }
        };
        *self = Self { left: room, granted: room };
        if room == 0 {
            LIVE_WHEN_REACHED.store(live, Relaxed);
        }
        room == 0
    }
}

/// Sets the first marks, before anything is allocated.
pub fn start(marks: Level) {
    ALLOCATED.store(0, Relaxed);
    raise(marks);
}

/// Until a mark that was reached is raised, every allocation reaches it again.
pub fn raise(marks: Level) {
    ALLOCATED_MARK.store(marks.allocated, Relaxed);
    LIVE_MARK.store(marks.live, Relaxed);
}

/// Where things stood when a mark was last reached.
pub fn reached() -> Level {
    Level { allocated: ALLOCATED.load(Relaxed), live: LIVE_WHEN_REACHED.load(Relaxed) }
}
