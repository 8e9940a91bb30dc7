//! The index in `.eh_frame_hdr`: a sorted table that leads from each function to its entry (FDE) in `.eh_frame`.
//!
//! It lists exported and unexported functions alike, and survives stripping. Nothing here allocates, so the unwinder
//! may use it inside a hook.

use gimli::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};

/// The version, then the encodings of the pointer to `.eh_frame`, of the count and of the table.
/// Every linker writes these, or leaves the table out.
const PREAMBLE: [u8; 4] =
    [1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];

/// The offsets of a function and of its FDE from the start of the section, in 32 signed bits each.
type RawEntry = [u8; 8];

/// A parsed `.eh_frame_hdr`. Its addresses count from the one given to [`Self::parse`], so it serves both for a file
/// and for a loaded module.
#[derive(Clone, Copy, Debug)]
pub struct EhFrameIndex<'a> {
    address: u64,
    eh_frame_address: u64,
    entries: &'a [RawEntry],
}

/// The addresses of a function and of its FDE. Only the FDE says where the function ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub function: u64,
    pub fde: u64,
}

impl<'a> EhFrameIndex<'a> {
    /// Parses the section's `bytes`, which lie at `address`.
    /// Returns `None` if it has no table, is cut short, or has unusual encodings.
    #[inline]
    pub fn parse(bytes: &'a [u8], address: u64) -> Option<Self> {
        let (&eh_frame_offset, rest) = bytes.strip_prefix(&PREAMBLE)?.split_first_chunk()?;
        let (&count, table) = rest.split_first_chunk()?;
        let entries = table.as_chunks().0.get(..u32::from_le_bytes(count) as usize)?;
        // This one offset counts from its own place, and not from the start of the section.
        let pointer_address = address.wrapping_add(PREAMBLE.len() as u64);
        let eh_frame_address = pointer_address.wrapping_add_signed(i32::from_le_bytes(eh_frame_offset).into());
        Some(Self { address, eh_frame_address, entries })
    }

    /// Where `.eh_frame` begins.
    #[inline]
    pub fn eh_frame_address(&self) -> u64 {
        self.eh_frame_address
    }

    /// The last function that starts at or before `address`. It may end before `address`.
    #[inline]
    pub fn entry_at_or_before(&self, address: u64) -> Option<IndexEntry> {
        let last = self.count_at_or_before(address).checked_sub(1)?;
        self.entry(last)
    }

    /// The start of the first function after `address`.
    pub fn function_after(&self, address: u64) -> Option<u64> {
        self.entry(self.count_at_or_before(address)).map(|entry| entry.function)
    }

    #[inline(always)]
    fn count_at_or_before(&self, address: u64) -> usize {
        let distance = address.wrapping_sub(self.address) as i64;
        // Comparing in 32 bits saves an instruction in each step of the search.
        match i32::try_from(distance) {
            Ok(wanted) => self.entries.partition_point(|entry| offsets(entry).0 <= wanted),
            Err(_) if distance < 0 => 0,
            Err(_) => self.entries.len(),
        }
    }

    #[inline(always)]
    fn entry(&self, position: usize) -> Option<IndexEntry> {
        let (function, fde) = offsets(self.entries.get(position)?);
        Some(IndexEntry {
            function: self.address.wrapping_add_signed(function.into()),
            fde: self.address.wrapping_add_signed(fde.into()),
        })
    }
}

#[inline(always)]
fn offsets(entry: &RawEntry) -> (i32, i32) {
    let both = i64::from_le_bytes(*entry);
    (both as i32, (both >> 32) as i32)
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection};

    use super::*;

    #[test]
    fn the_index_of_this_program_reads_as_in_gimli() {
        let file = std::fs::read("/proc/self/exe").unwrap();
        let file = object::File::parse(&file[..]).unwrap();
        let section = file.section_by_name(".eh_frame_hdr").unwrap();
        let (bytes, address) = (section.data().unwrap(), section.address());
        let index = EhFrameIndex::parse(bytes, address).unwrap();
        assert_eq!(index.eh_frame_address(), file.section_by_name(".eh_frame").unwrap().address());

        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        let header = gimli::EhFrameHdr::new(bytes, gimli::LittleEndian).parse(&bases, 8).unwrap();
        let table = header.table().unwrap();
        let (mut entries, mut previous) = (table.iter(&bases), None);
        while let Some((function, fde)) = entries.next().unwrap() {
            let entry = IndexEntry { function: function.pointer(), fde: fde.pointer() };
            assert_eq!(index.entry_at_or_before(entry.function), Some(entry));
            assert_eq!(index.entry_at_or_before(entry.function - 1), previous);
            assert_eq!(index.function_after(entry.function - 1), Some(entry.function));
            previous = Some(entry);
        }
        assert_eq!(index.function_after(previous.unwrap().function), None);
        assert_eq!(index.entry_at_or_before(address + (1 << 40)), previous);
        assert_eq!(index.entry_at_or_before(address.wrapping_sub(1 << 40)), None);
        assert!(EhFrameIndex::parse(&bytes[..bytes.len() / 2], address).is_none());
    }
}
