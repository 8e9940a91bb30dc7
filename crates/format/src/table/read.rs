//! Fetching a table's bytes and checking its header. Nothing in a table is trusted.

use std::io;

use super::layout::{self, Field, HEADER_BYTES, State, WORD};
use super::records;
use crate::Profile;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("not a heapprof table")]
    NotATable,
    #[error("the table has version {0}, and this heapprof reads up to {max}: use a newer heapprof", max = layout::VERSION)]
    NewerVersion(u64),
    #[error("the table is cut short: it ends at byte {found} of {expected}")]
    Cut { found: u64, expected: u64 },
    #[error("the table is corrupt at byte {offset}: {cause}")]
    Corrupt { offset: u64, cause: &'static str },
    #[error("cannot read the table: {0}")]
    Io(#[from] io::Error),
}

/// A table's header, as it was at one moment.
#[derive(Clone, Debug)]
pub struct Header([u64; HEADER_BYTES / WORD]);

/// A run of the table's bytes, and where to get them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Where it starts in the table, and so in the file.
    pub offset: u64,
    pub length: usize,
    /// Where it starts in the program's memory.
    pub address: u64,
    /// False if only the program's memory has it.
    pub in_file: bool,
}

/// Everything that a table says.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub header: Header,
    pub heap: Profile,
    /// The record of each heap sample's stack, in rising order, for as long as the samples are not merged.
    pub heap_stacks: Vec<layout::RecordId>,
    /// Present if the program samples CPU time.
    pub cpu: Option<Profile>,
    /// The absolute prefix of the program's profile files.
    pub prefix: Option<Vec<u8>>,
}

impl Snapshot {
    /// The heap profile, then any CPU profile.
    pub fn into_profiles(self) -> Vec<Profile> {
        [self.heap].into_iter().chain(self.cpu).collect()
    }

    pub fn profiles_mut(&mut self) -> impl Iterator<Item = &mut Profile> {
        [&mut self.heap].into_iter().chain(&mut self.cpu)
    }
}

impl Header {
    /// Whether `bytes` begin as a table does.
    pub fn recognises(bytes: &[u8]) -> bool {
        bytes.starts_with(&layout::MAGIC.to_le_bytes())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, TableError> {
        if !Self::recognises(bytes) {
            return Err(TableError::NotATable);
        }
        if bytes.len() < HEADER_BYTES {
            return Err(TableError::Cut { found: bytes.len() as u64, expected: HEADER_BYTES as u64 });
        }
        let words = bytes.as_chunks::<WORD>().0;
        let header = Self(std::array::from_fn(|index| u64::from_le_bytes(words[index])));
        let corrupt = |field: Field, cause| Err(TableError::Corrupt { offset: field.byte_offset(), cause });
        let is_offset = |value| (HEADER_BYTES as u64..=layout::MAX_BYTES).contains(&value) && value % WORD as u64 == 0;
        match header.get(Field::Version) {
            0 => corrupt(Field::Version, "it has no version"),
            version if version > layout::VERSION => Err(TableError::NewerVersion(version)),
            _ if !is_offset(header.get(Field::Used)) => corrupt(Field::Used, "its length is impossible"),
            _ if !header.spilled_from().is_none_or(is_offset) => corrupt(Field::SpilledFrom, "its end is impossible"),
            _ => Ok(header),
        }
    }

    pub fn get(&self, field: Field) -> u64 {
        self.0[field as usize]
    }

    pub fn state(&self) -> State {
        let known = [State::Exited, State::Replaced];
        known.into_iter().find(|&state| state as u64 == self.get(Field::State)).unwrap_or(State::Running)
    }

    fn spilled_from(&self) -> Option<u64> {
        Some(self.get(Field::SpilledFrom)).filter(|&offset| offset != 0)
    }

    /// The runs that make up the used part of the table, in order.
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        let (used, spilled) = (self.get(Field::Used), self.spilled_from().unwrap_or(u64::MAX));
        (0..layout::CHUNKS).flat_map(move |chunk| {
            let range = layout::chunk_range(chunk);
            let (base, end) = (self.0[Field::ChunkAddresses as usize + chunk], range.end.min(used));
            let parts = [(range.start, end.min(spilled), true), (range.start.max(spilled), end, false)];
            parts.into_iter().filter(|(from, to, _)| from < to).map(move |(from, to, in_file)| Extent {
                offset: from,
                length: (to - from) as usize,
                address: base.wrapping_add(from - range.start),
                in_file,
            })
        })
    }
}

/// Reads the table of a running program. `fetch` fills the buffer with an extent's bytes.
pub fn read(
    header: Header,
    mut fetch: impl FnMut(Extent, &mut [u8]) -> io::Result<()>,
) -> Result<Snapshot, TableError> {
    let mut image = Vec::new();
    for extent in header.extents() {
        let start = image.len();
        image.resize(start + extent.length, 0);
        fetch(extent, &mut image[start..])?;
    }
    records::parse(header, &image)
}

/// Reads the bytes of a `.live` file.
pub fn read_file(bytes: &[u8]) -> Result<Snapshot, TableError> {
    let header = Header::parse(bytes)?;
    let used = header.get(Field::Used);
    let stored = used.min(header.spilled_from().unwrap_or(used));
    let image = bytes.get(..stored as usize).ok_or(TableError::Cut { found: bytes.len() as u64, expected: stored })?;
    let mut snapshot = records::parse(header, image)?;
    let has_exited = snapshot.header.state() == State::Exited;
    snapshot.profiles_mut().for_each(|profile| profile.origin.resident_is_old = !has_exited);
    if stored < used {
        let note = format!("The table's file could not grow past {stored} of {used} bytes: later stacks are missing");
        for profile in snapshot.profiles_mut() {
            profile.coverage.notes.push(note.clone());
        }
    }
    Ok(snapshot)
}
