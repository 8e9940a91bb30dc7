//! The requests that wait for `?seconds=` to pass. Sampling stays on for as long as one of them needs it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use heapprof_format::ProfileKind;

use crate::process::live::{Process, Sampling, deadline_after};
use crate::util::time::now;

/// The most requests that may wait at once.
pub const MAX_WINDOWS: usize = 64;

#[derive(Default)]
pub struct Windows(Mutex<State>);

#[derive(Default)]
struct State {
    /// What each waiting request measures, and its deadline. Only the heap's sampling is switched.
    open: Vec<(ProfileKind, u64)>,
    /// The deadline that we last wrote to the table.
    written: Option<u64>,
    /// The deadline of somebody else's, such as `ctl --for`, that ours replaced.
    replaced: Option<u64>,
}

/// One request's wait. Dropping it ends the sampling that no other request needs.
pub struct Window<'a> {
    windows: &'a Windows,
    process: &'a Process,
    entry: (ProfileKind, u64),
}

impl Windows {
    /// Takes a place among the waiting requests. For the heap, it makes sure that sampling is on for `length`.
    pub fn open<'a>(&'a self, process: &'a Process, kind: ProfileKind, length: Duration) -> Result<Window<'a>> {
        let mut state = self.lock();
        ensure!(state.open.len() < MAX_WINDOWS, "{MAX_WINDOWS} requests with seconds are waiting already");
        let deadline = deadline_after(length);
        if kind == ProfileKind::Heap {
            state.extend_sampling(process, deadline)?;
        }
        state.open.push((kind, deadline));
        Ok(Window { windows: self, process, entry: (kind, deadline) })
    }

    /// Ends the sampling that requests have switched on. If that fails, the deadline ends it.
    pub fn close_all(&self, process: &Process) {
        let mut state = self.lock();
        state.open.clear();
        _ = state.shorten_sampling(process);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        let mut state = self.windows.lock();
        if let Some(position) = state.open.iter().position(|&entry| entry == self.entry) {
            state.open.swap_remove(position);
        }
        _ = state.shorten_sampling(self.process);
    }
}

impl State {
    fn extend_sampling(&mut self, process: &Process, deadline: u64) -> Result<()> {
        let table = process.table()?;
        match table.sampling()? {
            Sampling::On => return Ok(()),
            Sampling::Until(other) if other >= deadline => return Ok(()),
            Sampling::Until(other) if Some(other) == self.written => {}
            Sampling::Until(other) => self.replaced = Some(other),
            Sampling::Off => self.replaced = None,
        }
        table.set_sampling(Sampling::Until(deadline))?;
        self.written = Some(deadline);
        Ok(())
    }

    /// Brings our deadline forward to the last one that is still needed, unless someone has switched sampling since.
    fn shorten_sampling(&mut self, process: &Process) -> Result<()> {
        let Some(written) = self.written else { return Ok(()) };
        let deadlines = self.open.iter().filter(|(kind, _)| *kind == ProfileKind::Heap).map(|&(_, deadline)| deadline);
        let needed = deadlines.chain(self.replaced).max().filter(|&deadline| deadline > now());
        if needed >= Some(written) {
            return Ok(());
        }
        let table = process.table()?;
        self.written = None;
        if table.sampling()? == Sampling::Until(written) {
            table.set_sampling(needed.map_or(Sampling::Off, Sampling::Until))?;
            self.written = needed;
        }
        Ok(())
    }
}
