//! Lets time pass, while a group's processes come and go.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Group;
use crate::util::signals::BlockedSignals;

/// The longest wait before a new process or the group's end is noticed.
const TICK: Duration = Duration::from_millis(100);

/// Why a wait is over.
pub enum Wake {
    TimeIsUp,
    Signal(i32),
    GroupEnded,
}

impl Group {
    /// Waits for `length`, and follows the tree meanwhile. It calls `on_tick` several times a second.
    pub fn wait(
        &mut self,
        length: Duration,
        signals: &BlockedSignals,
        mut on_tick: impl FnMut(&Self) -> Result<()>,
    ) -> Result<Wake> {
        let start = Instant::now();
        loop {
            if let Some(signal) = signals.next(length.saturating_sub(start.elapsed()).min(TICK)) {
                return Ok(Wake::Signal(signal.number));
            } else if self.has_ended() {
                return Ok(Wake::GroupEnded);
            } else if start.elapsed() >= length {
                return Ok(Wake::TimeIsUp);
            }
            self.follow();
            on_tick(self)?;
        }
    }
}
