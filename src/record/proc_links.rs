//! The links in `/proc` that may still lead to a module's file after it was moved or removed. It runs in an exclusive
//! task.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::ops::Range;

use heapprof_format::Mapping;
use heapprof_format::procfs::{MapsLine, without_deleted};

use crate::base::exclusive;
use crate::sys::procfs::{Lines, NumberedEntries};
use crate::sys::{self, Fd};

/// A program may have thousands of removed modules and of descriptors, so this is read once for all modules.
pub struct ProcLinks {
    /// The kernel's ranges of code, in order. `mprotect` may have split a module's.
    code: Vec<Range<u64>>,
    /// Each descriptor's link, and the path that it shows.
    descriptors: Vec<(CString, Vec<u8>)>,
}

impl ProcLinks {
    pub fn read() -> Self {
        Self { code: code_ranges().unwrap_or_default(), descriptors: descriptors().unwrap_or_default() }
    }

    /// The paths to try. Any of them may lead to another file than the module's.
    pub fn paths_to(&self, mapping: &Mapping) -> Vec<CString> {
        let range = self.code.get(self.code.partition_point(|range| range.end <= mapping.start));
        let range = range.filter(|range| range.contains(&mapping.start));
        // Anyone may read this link, and so learn where the file was moved. Following it takes CAP_SYS_ADMIN or
        // CAP_CHECKPOINT_RESTORE.
        let link = range.map(|range| c_string(format!("/proc/self/map_files/{:x}-{:x}", range.start, range.end)));
        let present_path = link.as_deref().and_then(target_of);
        let mut paths: Vec<_> = present_path.clone().map(c_string).into_iter().chain(link).collect();
        for (link, target) in &self.descriptors {
            // No other file of the program's is opened, since closing it again would release the program's locks on it.
            if without_deleted(target) == mapping.path.as_bytes() || Some(target) == present_path.as_ref() {
                paths.push(link.clone());
            }
        }
        paths
    }
}

fn c_string(path: impl Into<Vec<u8>>) -> CString {
    CString::new(path).unwrap_or_default()
}

fn target_of(link: &CStr) -> Option<Vec<u8>> {
    let mut target = [0; libc::PATH_MAX as usize];
    sys::read_link(link, &mut target).ok().map(|length| target[..length].to_vec())
}

fn code_ranges() -> Option<Vec<Range<u64>>> {
    exclusive::owning(RefCell::new(Lines::open(c"/proc/self/maps").ok()?), |lines| {
        let (mut lines, mut ranges) = (lines.borrow_mut(), Vec::new());
        while let Some(line) = lines.next().ok()? {
            ranges.extend(MapsLine::parse(line).filter(MapsLine::is_executable).map(|line| line.range));
        }
        Some(ranges)
    })
}

fn descriptors() -> Option<Vec<(CString, Vec<u8>)>> {
    exclusive::owning(Fd::open(c"/proc/thread-self/fd", libc::O_RDONLY | libc::O_DIRECTORY, 0).ok()?, |folder| {
        let (mut entries, mut descriptors) = (NumberedEntries::of(folder).ok()?, Vec::new());
        while let Some(number) = entries.next().ok()? {
            let link = c_string(format!("/proc/thread-self/fd/{number}"));
            // Sockets and pipes show no path.
            let target = target_of(&link).filter(|target| target.starts_with(b"/"));
            descriptors.extend(target.map(|target| (link, target)));
        }
        Some(descriptors)
    })
}
