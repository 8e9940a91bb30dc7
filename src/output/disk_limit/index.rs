//! The hidden file in which a run's processes list their dumps. It is an array of slots, each vacant or with a record.
//!
//! A slot is locked while it is changed, and whoever finds it locked goes on to another. So nobody ever waits, and a
//! process that is stopped or killed keeps at most one slot from the others.

use std::ffi::CStr;
use std::ops::ControlFlow;

use super::record::Record;
use crate::output::publish::{Existing, folder_of, publish_after};
use crate::output::stream::CheckedFd;
use crate::sys::{self, Errno, Fd};

const RECORD_BYTES: u64 = size_of::<Record>() as u64;
/// This bounds the time and the memory that the index can take, whatever has been done to its file.
const MOST_SLOTS: u32 = 1 << 20;
/// A process of the run holds one slot at a time, but a program such as a backup may lock the whole file.
const MOST_ATTEMPTS: u32 = 4096;
const SLOTS_PER_READ: usize = 256;

/// What a run says only once. Each has a slot at the start of the index.
#[derive(Clone, Copy)]
pub enum Topic {
    TooMuchIsKept,
    CannotRemove,
}

const FIRST_SLOT: u32 = Topic::CannotRemove as u32 + 1;

pub struct Index(CheckedFd);

impl Index {
    pub fn open(path: &CStr) -> sys::Result<Self> {
        let file = Fd::open(path, libc::O_RDWR | libc::O_NOFOLLOW | libc::O_NONBLOCK, 0)?;
        let is_regular = file.status()?.st_mode & libc::S_IFMT == libc::S_IFREG;
        if is_regular { Ok(Self(CheckedFd::new(file))) } else { Err(Errno(libc::EINVAL)) }
    }

    /// Makes an empty index, or fails with EEXIST. It is open to other users if they may be able to add dumps.
    pub fn create(path: &CStr) -> sys::Result<()> {
        let open_to_others = |file: &Fd| {
            let folder = sys::status_at(libc::AT_FDCWD, folder_of(path).as_ptr(), 0);
            if let (Ok(folder), Ok(status)) = (folder, file.status())
                && (folder.st_uid != status.st_uid || folder.st_mode & (libc::S_IWGRP | libc::S_IWOTH) != 0)
            {
                _ = file.set_mode(0o666);
            }
        };
        publish_after(path, &|_| Ok(()), 0o600, Existing::Keep, &open_to_others)
    }

    /// The size of the index itself.
    pub fn own_bytes(&self) -> sys::Result<u64> {
        Ok((self.0.with(Fd::status)?.st_size as u64).min(u64::from(MOST_SLOTS) * RECORD_BYTES))
    }

    /// Puts a record in a vacant slot, and returns that.
    pub fn add(&self, record: &Record) -> sys::Result<u32> {
        let mut from = FIRST_SLOT;
        for _ in 0..MOST_ATTEMPTS {
            let stop_if_vacant = |_, found: &Record| match *found == Record::vacant() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            };
            let slot = self.scan(from, stop_if_vacant)?;
            if slot >= MOST_SLOTS {
                return Err(Errno(libc::EFBIG));
            }
            if self.compare_and_swap(slot, &Record::vacant(), record)? {
                return Ok(slot);
            }
            from = slot + 1;
        }
        Err(Errno(libc::EBUSY))
    }

    /// Vacates a slot, unless it has changed since `record` was read. One that is left is dealt with another time.
    pub fn forget(&self, slot: u32, record: &Record) {
        _ = self.compare_and_swap(slot, record, &Record::vacant());
    }

    /// Returns true for the first process of the run that asks.
    pub fn claim(&self, topic: Topic) -> bool {
        self.compare_and_swap(topic as u32, &Record::vacant(), &Record::mark()).unwrap_or(true)
    }

    /// Visits each slot that is not vacant. Its record may not be genuine.
    pub fn each(&self, mut visit: impl FnMut(u32, &Record)) -> sys::Result<()> {
        let visit_taken = |slot, record: &Record| {
            if *record != Record::vacant() {
                visit(slot, record);
            }
            ControlFlow::Continue(())
        };
        self.scan(FIRST_SLOT, visit_taken).map(drop)
    }

    /// Visits the slots from `slot` on. Returns the one at which `visit` stopped, or else the first past the end.
    fn scan(&self, mut slot: u32, mut visit: impl FnMut(u32, &Record) -> ControlFlow<()>) -> sys::Result<u32> {
        let mut records = vec![Record::vacant(); SLOTS_PER_READ];
        while slot < MOST_SLOTS {
            let buffer = bytemuck::cast_slice_mut(&mut records);
            let count = self.0.with(|file| file.read_at(buffer, offset_of(slot)))? / RECORD_BYTES as usize;
            for record in &records[..count] {
                if visit(slot, record).is_break() {
                    return Ok(slot);
                }
                slot += 1;
            }
            if count < SLOTS_PER_READ {
                break;
            }
        }
        Ok(slot)
    }

    /// Returns whether the slot held `expected`, and so was changed. Past the end of the file, all are vacant.
    fn compare_and_swap(&self, slot: u32, expected: &Record, new: &Record) -> sys::Result<bool> {
        let offset = offset_of(slot);
        let swap = |file: &Fd| {
            let mut found = Record::vacant();
            file.read_at(bytemuck::bytes_of_mut(&mut found), offset)?;
            if found == *expected { file.write_at(bytemuck::bytes_of(new), offset).map(|()| true) } else { Ok(false) }
        };
        self.0.with(|file| file.try_with_lock(offset, || swap(file)).unwrap_or(Ok(false)))
    }
}

fn offset_of(slot: u32) -> u64 {
    u64::from(slot) * RECORD_BYTES
}
