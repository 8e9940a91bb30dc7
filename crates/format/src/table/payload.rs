//! Reading the words and strings of one record, without ever passing its end.

use super::layout::WORD;

pub(super) type Word = [u8; WORD];

/// Why a record cannot be right. The caller adds where it lies.
pub(super) type Corruption = &'static str;

/// The unread words of a record, after its head.
///
/// Callers take the words that they know and leave the rest, so a later writer may add words to any record but a stack.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a>(pub &'a [Word]);

impl<'a> Payload<'a> {
    pub fn take<const N: usize>(&mut self) -> Result<[u64; N], Corruption> {
        let (words, rest) = self.0.split_first_chunk::<N>().ok_or("a record is too short")?;
        self.0 = rest;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn take_bytes(&mut self) -> Result<&'a [u8], Corruption> {
        let [length] = self.take()?;
        let bytes = self.0.as_flattened().get(..length as usize).ok_or("a string is longer than its record")?;
        self.0 = &self.0[bytes.len().div_ceil(WORD)..];
        Ok(bytes)
    }

    pub fn take_text(&mut self) -> Result<String, Corruption> {
        Ok(String::from_utf8_lossy(self.take_bytes()?).into_owned())
    }
}
