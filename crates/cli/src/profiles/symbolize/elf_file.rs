//! An ELF file, mapped into memory.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use heapprof_symbols::Elf;
use memmap2::Mmap;

use crate::util::time;

pub struct ElfFile {
    pub path: PathBuf,
    pub build_id: String,
    /// When the file last changed, in nanoseconds since 1970.
    pub modified: u64,
    bytes: Mmap,
}

impl ElfFile {
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> io::Result<Self> {
        let invalid = |cause| io::Error::new(ErrorKind::InvalidData, cause);
        // Paths come from profiles, and opening a pipe or a device could wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(invalid("it is not a regular file"));
        }
        // SAFETY: the bytes are only read. Linkers and package managers replace a binary rather than write into it.
        let bytes = unsafe { Mmap::map(&File::open(path)?) }?;
        let build_id = Elf::parse(&bytes).map_err(|_| invalid("it is not a 64-bit little-endian ELF file"))?.build_id();
        Ok(Self { path: path.into(), build_id, modified: time::modified(&metadata), bytes })
    }

    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(&self.bytes).expect("the same bytes parsed when the file was opened")
    }

    /// The file's CRC-32, by which a `.gnu_debuglink` section identifies its debug file.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&self.bytes)
    }
}
