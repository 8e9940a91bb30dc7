//! Finding the pages that the program may have written a pointer to, without touching any.

#![allow(unsafe_code)]

use std::ops::Range;

use heapprof_format::procfs::MapsLine;

use super::obstacle::Obstacle;
use super::ranges::Ranges;
use crate::arch::PAGE;
use crate::sys::procfs::Lines;
use crate::sys::{self, Fd};

/// How many pages the kernel is asked about at once.
const BATCH: usize = 8192;

pub struct Mappings {
    /// Readable pages that are in memory or in swap, except those of files that were only read.
    pub written: Ranges,
    /// The private mappings of files that have been written to: the data of modules.
    pub module_data: Ranges,
    /// The memory that `brk` has given.
    pub program_break: Range<usize>,
    pub main_stack: Range<usize>,
}

/// An entry of `smaps`.
#[derive(Default)]
struct Mapping {
    range: Range<usize>,
    is_shared: bool,
    is_file: bool,
    may_be_read: bool,
    has_pages: bool,
    has_swap: bool,
}

impl Mapping {
    fn new(heading: &MapsLine) -> Self {
        Self {
            range: heading.range.start as usize..heading.range.end as usize,
            is_shared: heading.is_shared(),
            is_file: heading.path.starts_with(b"/"),
            may_be_read: heading.is_readable() && (heading.is_writable() || !heading.is_shared()),
            ..Self::default()
        }
    }

    /// Takes in one of the lines that follow the heading.
    fn read_detail(&mut self, line: &[u8]) {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let (key, value) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        match key {
            b"Rss:" => self.has_pages |= self.is_shared && value != b"0",
            b"Anonymous:" | b"Private_Hugetlb:" | b"Shared_Hugetlb:" => self.has_pages |= value != b"0",
            b"Swap:" => self.has_swap = value != b"0",
            // Reading a device's memory can make the device act.
            b"VmFlags:" => self.may_be_read &= !words.chain([value]).any(|flag| matches!(flag, b"io" | b"pf")),
            _ => {}
        }
    }
}

impl Mappings {
    /// Reads the mappings from `/proc/thread-self`, because `/proc/self` lists none once the main thread has ended.
    pub fn read() -> Result<Self, Obstacle> {
        let mut lines = Lines::open(c"/proc/thread-self/smaps").map_err(|_| Obstacle::NoProc)?;
        let page_map = Fd::open(c"/proc/thread-self/pagemap", libc::O_RDONLY, 0).ok();
        let mut all =
            Self { written: Ranges::EMPTY, module_data: Ranges::EMPTY, program_break: 0..0, main_stack: 0..0 };
        let mut mapping = Mapping::default();
        while let Some(line) = lines.next().map_err(|_| Obstacle::NoProc)? {
            let Some(heading) = MapsLine::parse(line) else {
                mapping.read_detail(line);
                continue;
            };
            all.add(&mapping, page_map.as_ref())?;
            mapping = Mapping::new(&heading);
            all.note_name(&mapping.range, heading.path);
        }
        all.add(&mapping, page_map.as_ref())?;
        // The list can repeat itself when it changes between two reads.
        all.written.sort();
        Ok(all)
    }

    fn note_name(&mut self, range: &Range<usize>, name: &[u8]) {
        match name {
            b"[heap]" if self.program_break.is_empty() => self.program_break = range.clone(),
            b"[heap]" => self.program_break.end = range.end,
            b"[stack]" => self.main_stack = range.clone(),
            _ => {}
        }
    }

    fn add(&mut self, mapping: &Mapping, page_map: Option<&Fd>) -> Result<(), Obstacle> {
        if !mapping.may_be_read || !mapping.has_pages && !mapping.has_swap {
            return Ok(());
        }
        if mapping.is_file && !mapping.is_shared {
            self.module_data.add(mapping.range.clone())?;
        }
        // Shared pages that went to swap leave no trace in the page map.
        if mapping.has_swap && (mapping.is_shared || page_map.is_none()) {
            return self.written.add(mapping.range.clone());
        }
        let mut answers = [0; BATCH];
        for start in mapping.range.clone().step_by(BATCH * PAGE) {
            let answers = &mut answers[..BATCH.min((mapping.range.end - start) / PAGE)];
            if page_map.and_then(|file| ask_page_map(file, start, mapping.is_shared, answers)).is_none() {
                ask_mincore(start, answers);
            }
            for (page, _) in answers.iter().enumerate().filter(|&(_, answer)| answer & 1 != 0) {
                self.written.add(start + page * PAGE..start + (page + 1) * PAGE)?;
            }
        }
        Ok(())
    }
}

fn ask_page_map(file: &Fd, start: usize, is_shared: bool, answers: &mut [u8]) -> Option<()> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FROM_FILE: u64 = 1 << 61;
    let mut entries = std::mem::MaybeUninit::<[u64; BATCH]>::uninit();
    let bytes = answers.len().min(BATCH) * size_of::<u64>();
    let arguments = [file.number() as usize, entries.as_mut_ptr() as usize, bytes, start / PAGE * size_of::<u64>()];
    // SAFETY: the buffer has room for `bytes`, and only what the kernel filled is read.
    let entries = unsafe {
        sys::call(libc::SYS_pread64, arguments).ok().filter(|&read| read == bytes)?;
        std::slice::from_raw_parts(entries.as_ptr().cast::<u64>(), bytes / size_of::<u64>())
    };
    for (answer, entry) in answers.iter_mut().zip(entries) {
        *answer = u8::from(entry & PRESENT_OR_SWAPPED != 0 && (is_shared || entry & FROM_FILE == 0));
    }
    Some(())
}

/// Asks `mincore` which pages are in memory. A process that changed its user may not open its own page map.
fn ask_mincore(start: usize, answers: &mut [u8]) {
    // SAFETY: the kernel writes one byte for each page.
    if unsafe { sys::call(libc::SYS_mincore, [start, answers.len() * PAGE, answers.as_mut_ptr() as usize]) }.is_err() {
        answers.fill(1);
    }
}
