//! The records that counters refer to (stacks, mappings, functions and texts), and building a profile from them.

use rustc_hash::FxHashMap;

use super::header::Header;
use super::layout::{Field, Frame, FrameContent, RecordId, TextKey};
use super::payload::{Corruption, Payload};
use crate::{Coverage, Function, Label, Line, Location, LocationId, Mapping, MappingId, Origin, Profile, Sample};

/// What the records read so far have defined. Every profile of the table shares it.
#[derive(Default)]
pub(super) struct Definitions<'a> {
    pub coverage: Coverage,
    pub cpu_notes: Vec<String>,
    pub prefix: Option<Vec<u8>>,
    /// The frames of each stack, in the order of the stacks' ids.
    pub stacks: Vec<(RecordId, Payload<'a>)>,
    is_version_1: bool,
    origin: Origin,
    mappings: Vec<Mapping>,
    mapping_ids: FxHashMap<u16, MappingId>,
    functions: FxHashMap<RecordId, Function>,
}

/// Collects the samples of one profile, and gives equal frames one location.
#[derive(Default)]
pub(super) struct SampleCollector {
    profile: Profile,
    locations: FxHashMap<Frame, LocationId>,
}

impl Definitions<'_> {
    pub fn new(header: &Header) -> Self {
        let origin = Origin {
            pid: header.nonzero(Field::Pid).map(|pid| pid as u32),
            parent_pid: header.nonzero(Field::ParentPid).map(|pid| pid as u32),
            started: header.nonzero(Field::Started),
            time: header.nonzero(Field::Updated),
            resident_bytes: header.nonzero(Field::ResidentBytes),
            allocator_free_bytes: header.get(Field::AllocatorFreeBytes).checked_sub(1),
            ..Origin::default()
        };
        Self { origin, is_version_1: header.get(Field::Version) == 1, ..Self::default() }
    }

    pub fn add_text(&mut self, mut payload: Payload) -> Result<(), Corruption> {
        let [key] = payload.take()?;
        match key {
            _ if key == TextKey::Host as u64 => self.origin.host = Some(payload.take_text()?),
            _ if key == TextKey::Command as u64 => self.origin.command = Some(payload.take_text()?),
            _ if key == TextKey::Unfollowed as u64 => self.coverage.unfollowed = Some(payload.take_text()?),
            _ if key == TextKey::Note as u64 => self.coverage.notes.push(payload.take_text()?),
            _ if key == TextKey::CpuNote as u64 => self.cpu_notes.push(payload.take_text()?),
            _ if key == TextKey::Prefix as u64 => self.prefix = Some(payload.take_bytes()?.into()),
            _ => {}
        }
        Ok(())
    }

    pub fn add_mapping(&mut self, mut payload: Payload) -> Result<(), Corruption> {
        let [number, start, limit, file_offset] = payload.take()?;
        let build_id = payload.take_bytes()?.iter().map(|byte| format!("{byte:02x}")).collect();
        self.mapping_ids.insert(number as u16, MappingId(self.mappings.len() as u32));
        self.mappings.push(Mapping { start, limit, file_offset, path: payload.take_text()?, build_id });
        Ok(())
    }

    pub fn add_function(&mut self, id: RecordId, mut payload: Payload) -> Result<(), Corruption> {
        let name = payload.take_text()?;
        let file = payload.take_text()?;
        self.functions.insert(id, Function { system_name: name.clone(), name, file });
        Ok(())
    }

    /// The position in [`Self::stacks`] of the stack whose id is the low half of `word`.
    pub fn stack_index(&self, word: u64) -> Result<usize, Corruption> {
        let found = self.stacks.binary_search_by_key(&RecordId(word as u32), |&(id, _)| id);
        found.map_err(|_| "counters belong to no stack")
    }

    fn frames(&self, stack_index: usize) -> impl ExactSizeIterator<Item = Frame> {
        let words = self.stacks[stack_index].1.words();
        words.map(|word| if self.is_version_1 { Frame::from_version_1(word) } else { Frame(word) })
    }
}

impl SampleCollector {
    pub fn add(&mut self, definitions: &Definitions, stack_index: usize, values: Vec<i64>, labels: Vec<Label>) {
        let frames = definitions.frames(stack_index);
        let mut stack = Vec::with_capacity(frames.len());
        stack.extend(frames.filter_map(|frame| self.location(definitions, frame)));
        self.profile.samples.push(Sample { stack, values, labels });
    }

    /// The profile with its samples, mappings and origin. The caller says what the values mean.
    pub fn finish(self, definitions: &Definitions) -> Profile {
        Profile { mappings: definitions.mappings.clone(), origin: definitions.origin.clone(), ..self.profile }
    }

    /// Returns `None` for a frame of an unknown kind, and for one whose function has no record.
    fn location(&mut self, definitions: &Definitions, frame: Frame) -> Option<LocationId> {
        if let Some(&id) = self.locations.get(&frame) {
            return Some(id);
        }
        let location = match frame.content() {
            FrameContent::Native { address, mapping } => {
                Location { address, mapping: definitions.mapping_ids.get(&mapping).copied(), lines: Vec::new() }
            }
            FrameContent::Interpreted { function, line } => {
                let function = self.profile.add_function(definitions.functions.get(&function)?.clone());
                Location { address: 0, mapping: None, lines: vec![Line { function, number: line }] }
            }
            FrameContent::Unknown => return None,
        };
        let id = self.profile.add_location(location);
        self.locations.insert(frame, id);
        Some(id)
    }
}
