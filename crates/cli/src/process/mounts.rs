//! The mounts that a process sees, and which of them an open file is on.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use rustc_hash::FxHashSet;

/// The ids of the mounts at one moment. No two mounts share one, even in different namespaces.
#[derive(Default)]
pub struct Mounts(FxHashSet<u64>);

impl Mounts {
    /// There are none if the process has ended, or may not be read.
    pub fn of(pid: u32) -> Self {
        let table = fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        Self(String::from_utf8_lossy(&table).lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect())
    }

    /// A memfd is on no mount that any process sees.
    pub fn hold(&self, file: &File) -> bool {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap_or_default();
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
        id.is_some_and(|id| self.0.contains(&id))
    }
}
