//! Switching a process's sampling, through the two words of its table that readers may write.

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
    /// On until this time, in nanoseconds since 1970. The program keeps the deadline itself, even if we are killed.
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

/// The time that lies `length` ahead.
pub fn deadline_after(length: Duration) -> u64 {
    now().saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl Table {
    pub fn sampling(&self) -> Result<Sampling> {
        Ok(Sampling::of(&self.header()?))
    }

    pub fn set_sampling(&self, sampling: Sampling) -> Result<()> {
        // In these orders, sampling is never on for longer than was asked, wherever we are killed.
        let words = match sampling {
            Sampling::Off => [(Field::Active, 0), (Field::ActiveUntil, 0)],
            Sampling::On => [(Field::ActiveUntil, 0), (Field::Active, 1)],
            Sampling::Until(deadline) => [(Field::ActiveUntil, deadline), (Field::Active, 1)],
        };
        words.into_iter().try_for_each(|(field, value)| self.write(field, value)).context("cannot switch sampling")
    }

    /// Ends a window that we opened, unless someone has switched sampling since.
    pub fn close_window(&self, deadline: u64) -> Result<()> {
        if self.header()?.get(Field::ActiveUntil) == deadline {
            self.set_sampling(Sampling::Off)?;
        }
        Ok(())
    }
}
