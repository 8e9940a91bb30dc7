//! Switches a process's sampling, through the two words of its table that readers may write.

use std::time::Duration;

use anyhow::{Context, Result};
use heapprof_format::table::Header;
use heapprof_format::table::layout::Field;

use super::table::Table;
use crate::util::time::now;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    Off,
    On,
    /// Sampling is on until this time, in nanoseconds since 1970. The program itself keeps the deadline, even if we are
    /// killed.
    Until(u64),
}

impl Sampling {
    pub fn of(header: &Header) -> Self {
        match (header.get(Field::Active), header.get(Field::ActiveUntil)) {
            (0, _) => Self::Off,
            (_, 0) => Self::On,
            (_, deadline) if deadline > now() => Self::Until(deadline),
            _ => Self::Off,
        }
    }
}

/// The time that lies `length` ahead, in nanoseconds since 1970.
pub fn deadline_after(length: Duration) -> u64 {
    now().saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl Table {
    pub fn sampling(&self) -> Result<Sampling> {
        Ok(Sampling::of(&self.header()?))
    }

    pub fn set_sampling(&self, sampling: Sampling) -> Result<()> {
        // The order of the two writes ensures that sampling is never on for longer than was asked, even if we are
        // killed between them.
        let words = match sampling {
            Sampling::Off => [(Field::Active, 0), (Field::ActiveUntil, 0)],
            Sampling::On => [(Field::ActiveUntil, 0), (Field::Active, 1)],
            Sampling::Until(deadline) => [(Field::ActiveUntil, deadline), (Field::Active, 1)],
        };
        for (field, value) in words {
            self.write(field, value).context("cannot switch sampling")?;
        }
        Ok(())
    }

    /// Ends the period of sampling that we began with this deadline, unless someone has switched sampling since.
    pub fn close_window(&self, deadline: u64) -> Result<()> {
        if self.header()?.get(Field::ActiveUntil) == deadline {
            self.set_sampling(Sampling::Off)?;
        }
        Ok(())
    }
}
