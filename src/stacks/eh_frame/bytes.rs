//! DWARF's encodings of numbers.

/// The unread part of a section, in place in the loaded module.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl Bytes<'_> {
    pub fn address(self) -> usize {
        self.0.as_ptr() as usize
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Option<Self> {
        self.0.split_off(..length).map(Self)
    }

    /// A length, and then that many bytes.
    #[inline(always)]
    pub fn block(&mut self) -> Option<Self> {
        let length = self.unsigned()?;
        self.take(length as usize)
    }

    #[inline(always)]
    pub fn unsigned(&mut self) -> Option<u64> {
        match self.0 {
            [small @ ..0x80, ..] => self.byte().and(Some((*small).into())),
            _ => self.leb128().map(|(value, _)| value),
        }
    }

    pub fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.leb128()?;
        let unused = u64::BITS.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    /// Reads a LEB128 number, and also returns how many bits were stored.
    #[inline(always)]
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    /// A number in one of the `DW_EH_PE` formats, without the base that the encoding's high bits would add.
    #[inline(always)]
    pub fn encoded(&mut self, encoding: u8) -> Option<i64> {
        match gimli::DwEhPe(encoding).format() {
            gimli::DW_EH_PE_sdata4 => self.array().map(|bytes| i32::from_le_bytes(bytes).into()),
            gimli::DW_EH_PE_udata4 => self.array().map(|bytes| u32::from_le_bytes(bytes).into()),
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => {
                self.array().map(i64::from_le_bytes)
            }
            _ => None,
        }
    }
}
