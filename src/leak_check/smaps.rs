//! What the kernel's `smaps` says of each mapping: whether it can hold a pointer, and how much of it is in use.

use std::ops::Range;

use bytemuck::Zeroable;
use heapprof_format::procfs::MapsLine;

use super::obstacle::Obstacle;
use crate::sys::procfs::Lines;

/// The mappings that the kernel names after their use.
#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Role {
    Other = 0,
    ProgramBreak,
    MainStack,
}

/// An entry of `smaps`, or a part of one.
#[derive(Clone, Copy, Zeroable)]
pub struct Mapping {
    pub start: usize,
    pub end: usize,
    pub role: Role,
    pub is_shared: bool,
    pub is_file: bool,
    /// The rights that the program has to it, as `mprotect` takes them.
    pub protection: i32,
    /// This is false for a device's memory, and for a file that is shared only to be read.
    pub may_be_written: bool,
    /// The bytes, in memory or in swap, that the program may have written.
    pub used_bytes: usize,
    pub has_swap: bool,
    /// Which of `MADV_NORMAL`, `MADV_RANDOM` and `MADV_SEQUENTIAL` is in force.
    pub advice: i32,
}

impl Mapping {
    fn new(heading: &MapsLine) -> Self {
        let is_shared_memory = heading.path.starts_with(b"/dev/zero") || heading.path.starts_with(b"/memfd:");
        let right = |is_given, flag| if is_given { flag } else { libc::PROT_NONE };
        Self {
            start: heading.range.start as usize,
            end: heading.range.end as usize,
            role: match heading.path {
                b"[heap]" => Role::ProgramBreak,
                b"[stack]" => Role::MainStack,
                _ => Role::Other,
            },
            is_shared: heading.is_shared(),
            is_file: heading.path.starts_with(b"/"),
            protection: right(heading.is_readable(), libc::PROT_READ)
                | right(heading.is_writable(), libc::PROT_WRITE)
                | right(heading.is_executable(), libc::PROT_EXEC),
            may_be_written: heading.is_writable() || !heading.is_shared() || is_shared_memory,
            used_bytes: 0,
            has_swap: false,
            advice: libc::MADV_NORMAL,
        }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn may_hold_pointers(&self) -> bool {
        self.may_be_written && self.used_bytes > 0
    }

    /// Takes in one of the lines that follow the heading.
    fn read_detail(&mut self, line: &[u8]) {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let bytes = |kilobytes: Option<&[u8]>| Some(str::from_utf8(kilobytes?).ok()?.parse::<usize>().ok()? << 10);
        match words.next().unwrap_or_default() {
            b"Rss:" if self.is_shared => self.used_bytes += bytes(words.next()).unwrap_or(0),
            b"Anonymous:" | b"Private_Hugetlb:" | b"Shared_Hugetlb:" => {
                self.used_bytes += bytes(words.next()).unwrap_or(0);
            }
            b"Swap:" => {
                let swapped = bytes(words.next()).unwrap_or(0);
                (self.used_bytes, self.has_swap) = (self.used_bytes + swapped, swapped > 0);
            }
            b"VmFlags:" => words.for_each(|flag| self.read_flag(flag)),
            _ => {}
        }
    }

    fn read_flag(&mut self, flag: &[u8]) {
        match flag {
            // Reading a device's memory can make the device act.
            b"io" | b"pf" => self.may_be_written = false,
            b"rr" => self.advice = libc::MADV_RANDOM,
            b"sr" => self.advice = libc::MADV_SEQUENTIAL,
            _ => {}
        }
    }
}

/// Visits the mappings in address order. The list can repeat itself when it changes between two reads.
pub fn each_mapping(mut visit: impl FnMut(Mapping) -> Result<(), Obstacle>) -> Result<(), Obstacle> {
    // `/proc/self` lists none once the main thread has ended.
    let mut lines = Lines::open(c"/proc/thread-self/smaps").map_err(|_| Obstacle::NoProc)?;
    let mut current = None;
    while let Some(line) = lines.next().map_err(|_| Obstacle::NoProc)? {
        if let Some(heading) = MapsLine::parse(line) {
            current.replace(Mapping::new(&heading)).map_or(Ok(()), &mut visit)?;
        } else if let Some(mapping) = &mut current {
            mapping.read_detail(line);
        }
    }
    current.map_or(Ok(()), visit)
}
