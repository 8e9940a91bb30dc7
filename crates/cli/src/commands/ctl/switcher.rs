//! Switches sampling in every process of a group, keeps it so in those that start later, and switches it back.
//!
//! A fork child inherits `on` and `off`, but not a window with a deadline. A program begins as its settings say.

use std::time::{Duration, Instant};

use anyhow::Result;
use heapprof_format::table::layout::Field;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::descendants::ProcessKey;
use crate::process::live::{Group, Process, Sampling, Visit};

/// How often a process that has been dealt with is looked at again, in case it has started another program.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// A child that is born while its parent is being switched has the old state, so the tree is searched again until it
/// has no new process. One that never stops forking is given up on after this many passes.
const MAX_PASSES: usize = 4;

pub struct Switcher {
    wanted: Sampling,
    switched: FxHashMap<ProcessKey, Switched>,
    /// The processes that were looked at since the last recheck.
    checked: FxHashSet<ProcessKey>,
    last_recheck: Instant,
    /// Whether the first pass is over. Whatever is found after it may have inherited our switch.
    has_begun: bool,
}

#[derive(Clone, Copy)]
struct Switched {
    /// When the table was made. After an `exec` the process has a new one.
    table_started: u64,
    /// The state that it had, or would have had without us.
    before: Sampling,
}

impl Switcher {
    pub fn to(wanted: Sampling) -> Self {
        let (switched, checked) = Default::default();
        Self { wanted, switched, checked, last_recheck: Instant::now(), has_begun: false }
    }

    /// Switches the whole group, and returns the earlier state of each process.
    pub fn switch_all(&mut self, group: &mut Group) -> Result<Visit<Sampling>> {
        until_none_is_new(group, |group| {
            let visit = group.visit_some(|process| self.switch(process));
            self.has_begun = true;
            visit
        })
    }

    /// Switches the processes and programs that have started meanwhile.
    pub fn keep_up(&mut self, group: &Group) -> Result<()> {
        if self.last_recheck.elapsed() >= RECHECK_PERIOD {
            self.last_recheck = Instant::now();
            self.checked.clear();
        }
        for process in group.members() {
            if self.checked.insert(process.key())
                && let Err(error) = self.switch(process)
                && group.is_one_process()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Ends the window, and returns the state that each process is left in.
    pub fn switch_back(&mut self, group: &mut Group) -> Result<Visit<Sampling>> {
        group.search();
        until_none_is_new(group, |group| group.visit_some(|process| self.restore(process)))
    }

    /// Returns the earlier state. A program is switched only once, so that a later choice of somebody else's stands.
    fn switch(&mut self, process: &Process) -> Result<Sampling> {
        let table = process.table()?;
        let header = table.header()?;
        let table_started = header.get(Field::Started);
        let known = self.switched.get(&process.key());
        if let Some(switched) = known.filter(|switched| switched.table_started == table_started) {
            return Ok(switched.before);
        }
        let found = Sampling::of(&header);
        let before = if known.is_some() { found } else { self.state_without_us(process, found) };
        table.set_sampling(self.wanted)?;
        self.switched.insert(process.key(), Switched { table_started, before });
        Ok(before)
    }

    fn restore(&mut self, process: &Process) -> Result<Sampling> {
        let table = process.table()?;
        let header = table.header()?;
        match self.wanted {
            Sampling::Until(deadline) => table.close_window(deadline)?,
            // If somebody has switched sampling on meanwhile, their choice stands.
            _ if Sampling::of(&header) == Sampling::Off => table.set_sampling(self.switch(process)?)?,
            _ => {}
        }
        table.sampling()
    }

    /// A new process that is off only because we switched its parent off would have been on.
    fn state_without_us(&self, process: &Process, found: Sampling) -> Sampling {
        if !self.has_begun || found != Sampling::Off || self.wanted != Sampling::Off {
            return found;
        }
        let parent_pid = process.parent_pid();
        let holders_of_pid = self.switched.iter().filter(|(key, _)| Some(key.pid) == parent_pid);
        let parent = holders_of_pid.max_by_key(|&(key, _)| key);
        // An orphan's parent may have ended before we saw it. The oldest process then stands in for it.
        let parent = parent.or_else(|| self.switched.iter().min_by_key(|&(key, _)| key));
        if parent.is_some_and(|(_, parent)| parent.before == Sampling::On) { Sampling::On } else { found }
    }
}

/// Repeats `pass` for as long as the group gains processes during it, and returns the result of the last.
fn until_none_is_new<T>(group: &mut Group, mut pass: impl FnMut(&Group) -> Result<T>) -> Result<T> {
    let mut result = pass(group)?;
    for _ in 1..MAX_PASSES {
        let known: FxHashSet<_> = group.members().map(|process| process.key()).collect();
        group.search();
        if group.members().all(|process| known.contains(&process.key())) {
            break;
        }
        group.wait_for_start_up();
        result = pass(group)?;
    }
    Ok(result)
}
