//! A loaded ELF file, read from memory through its program headers.

#![allow(unsafe_code)]

use std::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::arch::PAGE;
use crate::sys::{self, process};

/// Valid for as long as the module stays loaded, which it does while one of its frames is on the stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Image {
    /// What the loader added to the file's addresses.
    pub bias: usize,
    headers: usize,
    count: usize,
}

impl Image {
    /// The program's executable.
    pub fn executable() -> Self {
        let mut image =
            Self { bias: 0, headers: process::auxiliary(libc::AT_PHDR), count: process::auxiliary(libc::AT_PHNUM) };
        image.bias = image.of_type(libc::PT_PHDR).next().map_or(0, |own| image.headers - own.p_vaddr as usize);
        image
    }

    /// # Safety
    /// `start` must be where the loader mapped the first segment of a module with this bias.
    pub unsafe fn at(start: usize, bias: usize) -> Option<Self> {
        let start = start & !(PAGE - 1);
        // SAFETY: the page is the module's, and can be read.
        let header = sys::is_readable(start).then(|| unsafe { &*(start as *const Elf64_Ehdr) })?;
        let (offset, count) = (header.e_phoff as usize, usize::from(header.e_phnum));
        let last = start.checked_add(offset)?.checked_add(count * size_of::<Elf64_Phdr>())? - 1;
        let has_headers = || offset % 8 == 0 && (last < start + PAGE || sys::is_readable(last));
        (header.e_ident.starts_with(b"\x7fELF") && has_headers()).then_some(Self {
            bias,
            headers: start + offset,
            count,
        })
    }

    pub fn of_type(self, wanted: u32) -> impl Iterator<Item = &'static Elf64_Phdr> + Clone {
        // SAFETY: the constructors found this many headers there.
        let headers = unsafe { std::slice::from_raw_parts(self.headers as *const Elf64_Phdr, self.count) };
        headers.iter().filter(move |header| header.p_type == wanted)
    }

    /// Where the part of a segment that comes from the file lies in memory.
    pub fn range(self, segment: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.p_vaddr as usize);
        start..start.wrapping_add(segment.p_filesz as usize)
    }

    /// [`Self::range`], widened to whole pages.
    pub fn pages(self, segment: &Elf64_Phdr) -> Range<usize> {
        let range = self.range(segment);
        range.start & !(PAGE - 1)..range.end.next_multiple_of(PAGE)
    }

    pub fn code_segments(self) -> impl Iterator<Item = &'static Elf64_Phdr> {
        self.of_type(libc::PT_LOAD).filter(|segment| segment.p_flags & libc::PF_X != 0)
    }

    /// The bytes from `address` to the end of its segment, if that can be read.
    pub fn bytes_from(self, address: usize) -> Option<&'static [u8]> {
        let readable = self.of_type(libc::PT_LOAD).filter(|segment| segment.p_flags & libc::PF_R != 0);
        let end = readable.map(|segment| self.range(segment)).find(|range| range.contains(&address))?.end;
        // SAFETY: the loader mapped the segment for reading.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, end - address) })
    }

    pub fn contents(self, segment: &Elf64_Phdr) -> Option<&'static [u8]> {
        self.bytes_from(self.range(segment).start)?.get(..segment.p_filesz as usize)
    }

    pub fn build_id(self) -> Option<&'static [u8]> {
        self.note(b"GNU", object::elf::NT_GNU_BUILD_ID)
    }

    pub fn note(self, name: &[u8], kind: object::elf::NoteType) -> Option<&'static [u8]> {
        use object::read::elf::NoteIterator;
        use object::{LittleEndian, elf};
        self.of_type(libc::PT_NOTE).find_map(|segment| {
            let notes =
                NoteIterator::<elf::FileHeader64<_>>::new(LittleEndian, segment.p_align, self.contents(segment)?);
            let mut notes = notes.ok()?.map_while(Result::ok);
            let id = notes.find(|note| note.name() == name && note.n_type(LittleEndian) == kind)?;
            Some(id.desc())
        })
    }
}
