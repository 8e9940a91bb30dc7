//! `persist`: the `.live` file that holds the shared table, from its creation to its removal.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapprof_format::file_name;
use heapprof_format::table::layout::{Field, HEADER_BYTES, WORD};

use super::backing::{Backing, Threads};
use super::ledger::Ledger;
use super::shared::{self, SharedTable};
use crate::base::thread::Guard;
use crate::output::publish::{Existing, c_path, publish};
use crate::output::{Log, Output};
use crate::process::{Process, tree};
use crate::settings::Settings;
use crate::sys::{self, Errno, process};

/// One process's `.live` file. Dropping this leaves the file where it is: a fork child drops its parent's.
pub struct LiveFile {
    pub path: &'static CStr,
    process: Process,
    holds_descriptor: bool,
    /// Whether the file was removed for an `exec` that may yet fail.
    is_withdrawn: AtomicBool,
    /// Whether the file could not be made again after such an `exec`.
    is_lost: AtomicBool,
}

impl LiveFile {
    /// Makes a new file with an empty table in it. If that fails, says so. The process must have one thread.
    pub fn create(settings: &Settings, process: Process, log: &Log) -> Option<(Self, SharedTable)> {
        let (file, published) = Self::publish(settings, process)?;
        let table = file.fill(published, Threads::One, log, SharedTable::in_file)?;
        Some((file, table))
    }

    /// Makes a new file, and moves a table that is in use into it. If that fails, says so, and the file counts as lost.
    pub fn create_for(table: &SharedTable, ledger: &Ledger, settings: &Settings, output: &Output) -> Option<Self> {
        let (file, published) = Self::publish(settings, output.process)?;
        file.take_in(table, published, ledger, &output.log);
        Some(file)
    }

    /// Publishes an empty table under the first name that is free.
    fn publish(settings: &Settings, process: Process) -> Option<(Self, sys::Result<()>)> {
        let prefix = tree::resolve(&settings.prefix);
        let attempt = |sequence| {
            let path = c_path([&prefix, file_name::live_suffix(process.pid, sequence).as_bytes()].concat());
            let published = publish_empty(&path, process);
            (published != Err(Errno(libc::EEXIST))).then_some((path, published))
        };
        let (path, published) = (0..u32::MAX).find_map(attempt)?;
        let path = Box::leak(path.into_boxed_c_str());
        let file = Self {
            path,
            process,
            holds_descriptor: settings.holds_descriptor,
            is_withdrawn: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
        };
        Some((file, published))
    }

    /// Calls `take` to put the table in the file that was just published.
    fn fill<T>(
        &self,
        published: sys::Result<()>,
        threads: Threads,
        log: &Log,
        take: impl FnOnce(Backing) -> sys::Result<T>,
    ) -> Option<T> {
        let filled =
            published.and_then(|()| Backing::at(self.path, threads).and_then(take).inspect_err(|_| self.remove()));
        if let Err(error) = filled {
            self.is_lost.store(true, Relaxed);
            let path = tree::shorten(self.path.to_bytes());
            log.remark(&format!("Cannot write {path}: {error}; this profile will not outlive a crash"));
        }
        filled.ok()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    pub fn remove(&self) {
        _ = sys::unlink(self.path);
    }

    /// Removes the file ahead of an `exec`, since the next program may know nothing of it.
    pub fn withdraw(&self) {
        if sys::unlink(self.path).is_ok() {
            self.is_withdrawn.store(true, Relaxed);
        }
    }

    /// Undoes [`Self::withdraw`]. A file that has lost its last name cannot get another, so the table moves to a new
    /// one.
    pub fn put_back(&self, table: &SharedTable, ledger: &Ledger, log: &Log) {
        if self.is_withdrawn.swap(false, Relaxed) {
            self.take_in(table, publish_empty(self.path, self.process), ledger, log);
        }
    }

    /// Moves a table that is in use into the file that was just published.
    fn take_in(&self, table: &SharedTable, published: sys::Result<()>, ledger: &Ledger, log: &Log) {
        let threads = if process::has_made_threads() { Threads::Several } else { Threads::One };
        let move_table = |backing| {
            let guard = &Guard::enter();
            table.move_to(backing, || ledger.freeze(guard), guard)
        };
        self.fill(published, threads, log, move_table);
        if !self.holds_descriptor {
            table.close_descriptor(&Guard::enter());
        }
    }
}

fn publish_empty(path: &CStr, process: Process) -> sys::Result<()> {
    let mut header = [0; HEADER_BYTES];
    for (field, value) in shared::EMPTY_HEADER.into_iter().chain([(Field::Pid, process.pid.into())]) {
        header[field.byte_offset() as usize..][..WORD].copy_from_slice(&value.to_le_bytes());
    }
    publish(path, &|out| out.write_all(&header), 0o600, Existing::Keep)
}
