//! gperftools' CPU profile, in machine words: a header, then `count, depth, addresses...` for each stack, then the
//! trailer `0, 1, 0` and the mappings as text.

use super::builder::ProfileBuilder;
use super::error::ReadError;
use super::{maps, text};
use crate::text::decode;
use crate::{Profile, ProfileKind, SampleType, types};

/// Reads the words of the machine that wrote the file.
#[derive(Clone, Copy)]
struct Words<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
    big_endian: bool,
}

impl<'a> Words<'a> {
    /// The words after the `0, 3, 0` that the header opens with, in whichever layout reads that way.
    fn open(bytes: &'a [u8]) -> Option<Self> {
        [(8, false), (8, true), (4, false), (4, true)].into_iter().find_map(|(width, big_endian)| {
            let mut words = Self { bytes, at: 0, width, big_endian };
            [0, 3, 0].into_iter().all(|expected| words.next().is_ok_and(|word| word == expected)).then_some(words)
        })
    }

    fn next(&mut self) -> Result<u64, ReadError> {
        let cut = || ReadError::at_byte(self.bytes.len(), "the file is cut short: its samples have no end mark");
        let word = self.bytes.get(self.at..self.at + self.width).ok_or_else(cut)?.iter();
        self.at += self.width;
        let push = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        Ok(if self.big_endian { word.fold(0, push) } else { word.rev().fold(0, push) })
    }
}

pub(super) fn recognises(head: &[u8]) -> bool {
    Words::open(head).is_some()
}

pub(super) fn read(bytes: &[u8]) -> Result<Profile, ReadError> {
    let mut words = Words::open(bytes).ok_or(ReadError::Unknown)?;
    let period = i64::try_from(words.next()?).ok().and_then(|microseconds| microseconds.checked_mul(1000));
    let period = period.ok_or_else(|| ReadError::at_byte(3 * words.width, "the period is impossibly large"))?;
    let _padding = words.next()?;

    let mut builder = ProfileBuilder::default();
    let mut addresses = Vec::new();
    loop {
        let start = words.at;
        let here = |cause: String| ReadError::at_byte(start, cause);
        let (count, depth) = (words.next()?, words.next()?);
        addresses.clear();
        for _ in 0..depth {
            addresses.push(words.next()?);
        }
        if count == 0 && addresses == [0] {
            break;
        }
        let too_large = || here("a count is impossibly large".into());
        let samples = i64::try_from(count).map_err(|_| too_large())?;
        let nanoseconds = samples.checked_mul(period).ok_or_else(too_large)?;
        // The signal's context and the unwinder may both have given the interrupted address.
        if addresses.len() > 1 && addresses[0] == addresses[1] {
            addresses.remove(1);
        }
        let mut stack = Vec::with_capacity(addresses.len());
        for (depth, &address) in addresses.iter().enumerate() {
            // The first address is the interrupted instruction. The others are return addresses, just past a call.
            let inside_instruction = if depth == 0 { address } else { address.saturating_sub(1) };
            stack.push(builder.at_address(inside_instruction).map_err(here)?);
        }
        builder.add_sample(stack, vec![samples, nanoseconds]).map_err(here)?;
    }

    let mut profile = builder.profile;
    maps::read(text::lines(&decode(&bytes[words.at..])), &mut profile)
        .map_err(|_| ReadError::at_byte(bytes.len(), "the file is cut short, in its list of mappings"))?;
    let time = SampleType::new(types::CPU, "nanoseconds");
    profile.kind = ProfileKind::Cpu;
    profile.sample_types = vec![SampleType::new(types::SAMPLES, "count"), time.clone()];
    profile.period = Some((time, period));
    profile.merge_equal_samples();
    Ok(profile)
}
