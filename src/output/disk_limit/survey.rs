//! Checking the index against the folder and the processes, to learn which dumps there are and whose.

use std::ffi::CString;

use super::index::Index;
use super::record::{Record, Writer};
use super::thinning::{Dump, Series};
use crate::output::publish::c_path;
use crate::sys::{self, Errno, process};

/// A record, and where it is in the index.
pub struct Listed {
    pub slot: u32,
    pub record: Record,
}

/// The run's files as they are now.
#[derive(Default)]
pub struct Survey {
    /// The files that are in the folder. Each dump of a series is a range of these.
    pub files: Vec<Listed>,
    pub series: Vec<Series>,
    /// The size of the files that running processes have announced, and are about to name.
    pub coming_bytes: u64,
}

/// What has a record's name now.
#[derive(PartialEq, Eq)]
pub enum Found {
    TheFile,
    Nothing,
    AnotherFile,
}

/// The files whose paths begin with the prefix.
pub struct Folder(pub Vec<u8>);

impl Folder {
    pub fn path(&self, suffix: &[u8]) -> CString {
        c_path([&self.0, suffix].concat())
    }

    pub fn status(&self, suffix: &[u8]) -> sys::Result<libc::stat> {
        sys::status_at(libc::AT_FDCWD, self.path(suffix).as_ptr(), libc::AT_SYMLINK_NOFOLLOW)
    }

    pub fn look_for(&self, record: &Record) -> sys::Result<Found> {
        match self.status(record.suffix()) {
            Ok(status) if record.describes(&status) => Ok(Found::TheFile),
            Ok(_) => Ok(Found::AnotherFile),
            Err(Errno(libc::ENOENT)) => Ok(Found::Nothing),
            Err(error) => Err(error),
        }
    }
}

impl Survey {
    /// Also takes off the index whatever has been removed, changed or replaced.
    pub fn take(index: &Index, folder: &Folder, surveyor: Writer) -> sys::Result<Self> {
        let mut listed = Vec::new();
        index.each(|slot, &record| match record.is_genuine() {
            true => listed.push(Listed { slot, record }),
            false => index.forget(slot, &record),
        })?;
        listed.sort_unstable_by_key(|Listed { record, .. }| (record.writer, record.sequence));

        let mut survey = Self::default();
        let mut by_writer = listed.chunk_by(|one, other| one.record.writer == other.record.writer).peekable();
        while let Some(files) = by_writer.next() {
            let writer = files[0].record.writer;
            let has_successor = by_writer.peek().is_some_and(|next| have_same_pid(writer, next[0].record.writer));
            // This is asked before the files are looked for. A process may name its last one and end in between.
            let is_running = writer == surveyor || !has_successor && may_be_running(writer, surveyor);
            survey.add_series(files, is_running, writer == surveyor, index, folder)?;
        }
        Ok(survey)
    }

    /// Adds the files of one process, which are in the order of their dumps.
    fn add_series(
        &mut self,
        files: &[Listed],
        is_running: bool,
        is_own: bool,
        index: &Index,
        folder: &Folder,
    ) -> sys::Result<()> {
        let newest = files.last().map(|file| file.record.sequence);
        let mut dumps: Vec<Dump> = Vec::new();
        let (mut has_final, mut is_writing) = (false, false);
        for &Listed { slot, record } in files {
            match folder.look_for(&record)? {
                Found::TheFile => {
                    has_final |= record.is_final();
                    self.add_file(Listed { slot, record }, &mut dumps);
                }
                Found::Nothing if is_running && Some(record.sequence) == newest => {
                    self.coming_bytes += record.bytes;
                    is_writing = true;
                }
                Found::Nothing | Found::AnotherFile => index.forget(slot, &record),
            }
        }
        // A process that has written its final profile may linger, as a zombie does.
        self.series.push(Series { dumps, is_live: is_own || is_running && (is_writing || !has_final) });
        Ok(())
    }

    fn add_file(&mut self, file: Listed, dumps: &mut Vec<Dump>) {
        let (Record { sequence, time, bytes, .. }, place) = (file.record, self.files.len());
        match dumps.last_mut().filter(|dump| dump.sequence == sequence) {
            Some(dump) => (dump.bytes, dump.files.end) = (dump.bytes + bytes, place + 1),
            None => {
                dumps.push(Dump { sequence, time, bytes, is_pinned: file.record.is_pinned(), files: place..place + 1 })
            }
        }
        self.files.push(file);
    }
}

fn have_same_pid(one: Writer, other: Writer) -> bool {
    (one.namespace, one.pid) == (other.namespace, other.pid)
}

/// A pid means nothing outside its namespace, so a process of another one is taken to be running.
fn may_be_running(writer: Writer, surveyor: Writer) -> bool {
    writer.namespace != surveyor.namespace || !process::is_known_absent(writer.pid)
}
