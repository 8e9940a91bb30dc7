//! Copying the program's memory through the kernel, which reports a page that has gone as an error and not as a fault.

#![allow(unsafe_code)]

use super::obstacle::Obstacle;
use crate::arch::PAGE;
use crate::sys::{self, Fd, Pages};

pub const WORD: usize = size_of::<usize>();

pub struct Reader {
    /// This thread's id, if it may call `process_vm_readv`.
    thread: Option<u32>,
    /// The process's `mem` file. It is slower, but also reads the pages that the program has protected.
    file: Option<Fd>,
}

impl Reader {
    /// Finds a way to read memory that works here.
    pub fn open(thread: u32, has_protected_pages: bool) -> Result<Self, Obstacle> {
        static PROBE: usize = 0;
        let works = |reader: &Self| reader.word(&raw const PROBE as usize).is_some();
        let thread = Some(thread).filter(|&thread| works(&Self { thread: Some(thread), file: None }));
        let needs_file = thread.is_none() || has_protected_pages;
        let file = needs_file.then(|| Fd::open(c"/proc/thread-self/mem", libc::O_RDONLY, 0).ok()).flatten();
        Some(Self { thread, file }).filter(works).ok_or(Obstacle::UnreadableMemory)
    }

    /// Whether it can read a page that the program has protected. A kernel may be set up to refuse that.
    pub fn sees_protected_pages(&self) -> bool {
        let Some(page) = Pages::<u8>::new(PAGE) else { return false };
        let address = page.as_ptr() as usize;
        // SAFETY: the page is ours, and is only unmapped after this.
        let is_protected = unsafe { sys::call(libc::SYS_mprotect, [address, PAGE, libc::PROT_NONE as usize]) }.is_ok();
        is_protected && self.word(address).is_some()
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let mut words = [0];
        (self.read(address, &mut words) == 1).then_some(words[0])
    }

    /// Returns how many words it read. It stops at the first page that cannot be read.
    pub fn read(&self, address: usize, words: &mut [usize]) -> usize {
        let read = self.thread.map_or(0, |thread| read_by_call(thread, address, words));
        match &self.file {
            Some(file) if read < words.len() => read + read_from_file(file, address + read * WORD, &mut words[read..]),
            _ => read,
        }
    }
}

fn read_by_call(thread: u32, address: usize, words: &mut [usize]) -> usize {
    let (local, remote) = ([words.as_mut_ptr() as usize, size_of_val(words)], [address, size_of_val(words)]);
    let arguments = [thread as usize, &raw const local as usize, 1, &raw const remote as usize, 1, 0];
    // SAFETY: the kernel writes only to `words`. Each pair has the layout of an `iovec`.
    unsafe { sys::call(libc::SYS_process_vm_readv, arguments) }.unwrap_or(0) / WORD
}

fn read_from_file(file: &Fd, address: usize, words: &mut [usize]) -> usize {
    let arguments = [file.number() as usize, words.as_mut_ptr() as usize, size_of_val(words), address];
    // SAFETY: the kernel writes only to `words`.
    unsafe { sys::call(libc::SYS_pread64, arguments) }.unwrap_or(0) / WORD
}
