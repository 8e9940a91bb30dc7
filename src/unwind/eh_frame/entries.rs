//! The sorted index in `.eh_frame_hdr`, and the entries that it leads to: an FDE for each function, and the CIEs that
//! they share.

use std::ops::Range;

use super::bytes::Bytes;
use super::program;
use crate::arch::cfi::Row;
use crate::unwind::image::Image;

/// A module's unwind tables.
pub struct Tables {
    /// What the index's offsets are relative to.
    base: usize,
    /// For each function, its offset and that of its FDE.
    index: &'static [[u8; 8]],
    frames: Bytes,
}

/// A common information entry.
#[derive(Clone, Copy)]
pub struct Cie {
    address: usize,
    pub code_alignment: u64,
    pub data_alignment: i64,
    pointer_encoding: u8,
    has_augmentation_data: bool,
    pub is_signal_trampoline: bool,
    pub first_row: Row,
}

impl Tables {
    pub fn of(image: Image) -> Option<Self> {
        // Every linker writes the index like this, or leaves it out.
        const PC_RELATIVE: u8 = gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0;
        const DATA_RELATIVE: u8 = gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata4.0;
        let mut header = Bytes(image.contents(image.of_type(libc::PT_GNU_EH_FRAME).next()?)?);
        let base = header.address();
        let [1, PC_RELATIVE, count_encoding, DATA_RELATIVE] = header.array()? else { return None };
        let frames = header.address().wrapping_add_signed(header.encoded(PC_RELATIVE)? as isize);
        let count = header.encoded(count_encoding)? as usize;
        Some(Self { base, index: header.0.as_chunks().0.get(..count)?, frames: Bytes(image.bytes_from(frames)?) })
    }

    /// The CIE, the code range and the instructions of the function at `address`. `last` saves parsing a CIE again.
    #[inline(always)]
    pub fn entry_for<'a>(
        &self,
        address: usize,
        last: &'a mut Option<Cie>,
        empty: &Row,
    ) -> Option<(&'a Cie, Range<usize>, Bytes)> {
        let offsets = |pair: &[u8; 8]| (i64::from_le_bytes(*pair) as i32, (i64::from_le_bytes(*pair) >> 32) as i32);
        let wanted = i32::try_from(address.wrapping_sub(self.base) as isize).ok()?;
        let after = self.index.partition_point(|pair| offsets(pair).0 <= wanted);
        let (function, fde) = offsets(self.index.get(after.checked_sub(1)?)?);

        let mut fde = self.entry_at(self.base.wrapping_add_signed(fde as isize))?;
        let cie = fde.address().wrapping_sub(u32::from_le_bytes(fde.array()?) as usize);
        if last.as_ref().is_none_or(|last| last.address != cie) {
            *last = Cie::parse(cie, self.entry_at(cie)?, *empty);
        }
        let cie = last.as_ref()?;
        let (_, length) = (fde.encoded(cie.pointer_encoding)?, fde.encoded(cie.pointer_encoding)?);
        if cie.has_augmentation_data {
            fde.block()?;
        }
        let start = self.base.wrapping_add_signed(function as isize);
        let code = start..start.wrapping_add(length as usize);
        code.contains(&address).then_some((cie, code, fde))
    }

    /// The contents of the entry at `address`, after its length.
    #[inline(always)]
    fn entry_at(&self, address: usize) -> Option<Bytes> {
        let mut rest = Bytes(self.frames.0.get(address.wrapping_sub(self.frames.address())..)?);
        let length = u32::from_le_bytes(rest.array()?);
        rest.take(length as usize)
    }
}

impl Cie {
    #[inline(never)]
    fn parse(address: usize, mut entry: Bytes, mut first_row: Row) -> Option<Self> {
        let [0, 0, 0, 0, 1 | 3] = entry.array()? else { return None };
        let letters = entry.take(entry.0.iter().position(|&byte| byte == 0)?)?.0;
        let (_, code_alignment, data_alignment) = (entry.byte()?, entry.unsigned()?, entry.signed()?);
        let _return_address_column = entry.unsigned()?;
        let mut cie = Self {
            address,
            code_alignment,
            data_alignment,
            pointer_encoding: gimli::DW_EH_PE_absptr.0,
            has_augmentation_data: !letters.is_empty(),
            is_signal_trampoline: letters.contains(&b'S'),
            first_row,
        };
        if cie.has_augmentation_data {
            let mut data = entry.block()?;
            for letter in letters.strip_prefix(b"z")? {
                match letter {
                    b'R' => cie.pointer_encoding = data.byte()?,
                    b'L' => _ = data.byte()?,
                    b'P' => _ = data.byte().and_then(|encoding| data.encoded(encoding))?,
                    b'S' => {}
                    _ => return None,
                }
            }
        }
        program::run(entry, &cie, &mut first_row, 0..usize::MAX, 0)?;
        Some(Self { first_row, ..cie })
    }
}
