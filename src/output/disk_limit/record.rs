//! What the index says about one file.

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use crate::process::tree;

/// The process that wrote a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Writer {
    /// The inode of its pid namespace, or zero if that is not known.
    pub namespace: u32,
    pub pid: u32,
    /// The time of its first dump, which tells it from an earlier process or program with its pid.
    pub since: u64,
}

/// What a file is to the process that wrote it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Numbered,
    Final,
    /// A final profile that is counted, but never removed.
    Pinned,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// A hash of the rest and of the run's secret. Other users may be able to write to the index, and must not be able to
    /// have a file removed. It also shows up a record that was read while it was being written.
    seal: u64,
    /// A hash of the file's inode, size and time of change.
    fingerprint: u64,
    pub bytes: u64,
    /// When the file was written, in nanoseconds since 1970.
    pub time: u64,
    pub writer: Writer,
    /// The dump's place among those of its process. The files of one dump share it.
    pub sequence: u32,
    role: u32,
    /// What follows the prefix in the file's name, padded with zeros.
    suffix: [u8; SUFFIX_BYTES],
}

/// The longest suffix, with the highest pid and two numbers of 32 bits, has 37 bytes.
const SUFFIX_BYTES: usize = 48;

impl Record {
    pub fn new(writer: Writer, sequence: u32, role: Role, suffix: &str, status: &libc::stat) -> Self {
        let mut record = Self {
            seal: 0,
            fingerprint: fingerprint(status),
            bytes: status.st_size as u64,
            time: (status.st_mtime as u64).wrapping_mul(1_000_000_000).wrapping_add(status.st_mtime_nsec as u64),
            writer,
            sequence,
            role: role as u32,
            suffix: std::array::from_fn(|index| suffix.as_bytes().get(index).copied().unwrap_or(0)),
        };
        record.seal = record.expected_seal();
        record
    }

    pub fn vacant() -> Self {
        Self::zeroed()
    }

    /// A record that describes no file, and only shows that its slot has been taken.
    pub fn mark() -> Self {
        Self { seal: 1, ..Self::zeroed() }
    }

    /// Whether a process of this run wrote the record as it is.
    pub fn is_genuine(&self) -> bool {
        self.seal == self.expected_seal()
    }

    /// Whether this is the very file that was written, and nobody has changed it.
    pub fn describes(&self, status: &libc::stat) -> bool {
        self.fingerprint == fingerprint(status)
    }

    pub fn is_final(&self) -> bool {
        self.role != Role::Numbered as u32
    }

    pub fn is_pinned(&self) -> bool {
        self.role == Role::Pinned as u32
    }

    pub fn suffix(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.suffix).unwrap_or_default().to_bytes()
    }

    fn expected_seal(&self) -> u64 {
        keyed_hash(&bytemuck::bytes_of(self)[size_of::<u64>()..])
    }
}

fn fingerprint(status: &libc::stat) -> u64 {
    keyed_hash((status.st_ino, status.st_size, status.st_mtime, status.st_mtime_nsec))
}

/// A hash that only the processes of this run can compute.
pub fn keyed_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (tree::secret(), value).hash(&mut hasher);
    hasher.finish()
}
