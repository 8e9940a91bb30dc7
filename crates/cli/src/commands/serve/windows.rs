//! The requests that wait for `?seconds=` to pass. Sampling stays on for as long as one of them needs it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use heapprof_format::ProfileKind;
use rustc_hash::FxHashMap;

use crate::process::descendants::ProcessKey;
use crate::process::live::{Group, Process, Sampling, deadline_after};
use crate::util::time::now;

/// The most requests that may wait at once.
pub const MAX_WINDOWS: usize = 64;

#[derive(Default)]
pub struct Windows(Mutex<State>);

#[derive(Default)]
struct State {
    /// What each waiting request measures, and its deadline. Only the heap's sampling is switched.
    open: Vec<(ProfileKind, u64)>,
    switches: FxHashMap<ProcessKey, Switch>,
}

/// What we have done to one process's sampling.
struct Switch {
    process: Arc<Process>,
    /// The deadline that we last wrote to the table.
    written: Option<u64>,
    /// The deadline of somebody else's, such as `ctl --for`, that ours replaced.
    replaced: Option<u64>,
}

/// One request's wait. Dropping it ends the sampling that no other request needs.
pub struct Window<'a> {
    windows: &'a Windows,
    entry: (ProfileKind, u64),
}

impl Windows {
    /// Takes a place among the waiting requests. For the heap, it makes sure that sampling is on for `length`.
    pub fn open(&self, group: &Group, kind: ProfileKind, length: Duration) -> Result<Window<'_>> {
        let mut state = self.lock();
        ensure!(state.open.len() < MAX_WINDOWS, "{MAX_WINDOWS} requests with seconds are waiting already");
        let deadline = deadline_after(length);
        if kind == ProfileKind::Heap {
            group.visit_some(|process| state.extend_sampling(process, deadline))?;
        }
        state.open.push((kind, deadline));
        Ok(Window { windows: self, entry: (kind, deadline) })
    }

    /// Has the processes that started during a window sample for the rest of it, and forgets those that have ended.
    pub fn include_new_processes(&self, group: &Group) {
        let mut state = self.lock();
        state.switches.retain(|&key, _| group.contains(key));
        let Some(deadline) = state.last_deadline() else { return };
        for process in group.members() {
            if !state.switches.contains_key(&process.key()) {
                // One that has no table yet is tried again next time.
                _ = state.extend_sampling(process, deadline);
            }
        }
    }

    /// Ends the sampling that requests have switched on.
    pub fn close_all(&self) {
        let mut state = self.lock();
        state.open.clear();
        state.shorten_sampling();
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
        state.shorten_sampling();
    }
}

impl State {
    /// The time until which some request needs the heap to be sampled.
    fn last_deadline(&self) -> Option<u64> {
        self.open.iter().filter(|(kind, _)| *kind == ProfileKind::Heap).map(|&(_, deadline)| deadline).max()
    }

    fn extend_sampling(&mut self, process: &Arc<Process>, deadline: u64) -> Result<()> {
        let table = process.table()?;
        let untouched = || Switch { process: Arc::clone(process), written: None, replaced: None };
        let switch = self.switches.entry(process.key()).or_insert_with(untouched);
        match table.sampling()? {
            Sampling::On => return Ok(()),
            Sampling::Until(other) if other >= deadline => return Ok(()),
            Sampling::Until(other) if Some(other) == switch.written => {}
            Sampling::Until(other) => switch.replaced = Some(other),
            Sampling::Off => switch.replaced = None,
        }
        table.set_sampling(Sampling::Until(deadline))?;
        switch.written = Some(deadline);
        Ok(())
    }

    /// Where this fails, the deadline that was written ends the sampling.
    fn shorten_sampling(&mut self) {
        let last_deadline = self.last_deadline();
        for switch in self.switches.values_mut() {
            _ = switch.shorten_to(last_deadline);
        }
    }
}

impl Switch {
    /// Brings our deadline forward to the last one that is still needed, unless someone has switched sampling since.
    fn shorten_to(&mut self, last_deadline: Option<u64>) -> Result<()> {
        let Some(written) = self.written else { return Ok(()) };
        let needed = last_deadline.max(self.replaced).filter(|&deadline| deadline > now());
        if needed >= Some(written) {
            return Ok(());
        }
        let table = self.process.table()?;
        self.written = None;
        if table.sampling()? == Sampling::Until(written) {
            table.set_sampling(needed.map_or(Sampling::Off, Sampling::Until))?;
            self.written = needed;
        }
        Ok(())
    }
}
