//! Turning a table's records into profiles.

use rustc_hash::FxHashMap;

use super::layout::{Field, Frame, FrameContent, HEADER_BYTES, Kind, RecordHead, RecordId, TextKey, WORD, cpu, heap};
use super::{Header, Snapshot, TableError};
use crate::{
    Coverage, Function, Label, LabelValue, Line, Location, LocationId, Mapping, MappingId, Origin, Profile,
    ProfileKind, Sample, SampleType, types,
};

type Word = [u8; WORD];

/// Why a record cannot be right.
type Fault = &'static str;

/// The words of a record after its head.
#[derive(Clone, Copy)]
struct Payload<'a>(&'a [Word]);

impl<'a> Payload<'a> {
    fn words(self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|word| u64::from_le_bytes(*word))
    }

    fn take<const N: usize>(&mut self) -> Result<[u64; N], Fault> {
        let (words, rest) = self.0.split_first_chunk::<N>().ok_or("a record is too short")?;
        self.0 = rest;
        Ok(words.map(u64::from_le_bytes))
    }

    fn take_bytes(&mut self) -> Result<&'a [u8], Fault> {
        let [length] = self.take()?;
        let bytes = self.0.as_flattened().get(..length as usize).ok_or("a string is longer than its record")?;
        self.0 = &self.0[bytes.len().div_ceil(WORD)..];
        Ok(bytes)
    }

    fn take_text(&mut self) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(self.take_bytes()?).into_owned())
    }
}

/// What the records before the current one said.
#[derive(Default)]
struct Definitions<'a> {
    origin: Origin,
    coverage: Coverage,
    prefix: Option<Vec<u8>>,
    mappings: Vec<Mapping>,
    mapping_ids: FxHashMap<u16, MappingId>,
    functions: FxHashMap<RecordId, Function>,
    /// In the order of their ids.
    stacks: Vec<(RecordId, Payload<'a>)>,
}

/// A profile that is being filled.
#[derive(Default)]
struct Draft {
    profile: Profile,
    locations: FxHashMap<Frame, LocationId>,
}

/// A stack's heap counters, summed over its records: all objects, all bytes, live objects, live bytes, peak bytes.
type HeapCounts = [u64; 5];

struct Parser<'a> {
    header: Header,
    definitions: Definitions<'a>,
    /// One for each stack.
    heap_counts: Vec<HeapCounts>,
    cpu: Draft,
}

pub(super) fn parse(header: Header, image: &[u8]) -> Result<Snapshot, TableError> {
    let words = image.as_chunks::<WORD>().0;
    let mut parser = Parser { header, definitions: Definitions::default(), heap_counts: vec![], cpu: Draft::default() };
    let mut at = HEADER_BYTES / WORD;
    while let Some(&head) = words.get(at) {
        let head = RecordHead(u64::from_le_bytes(head));
        let corrupt = |cause| TableError::Corrupt { offset: (at * WORD) as u64, cause };
        let payload = words[at + 1..].get(..head.payload_words()).ok_or(corrupt("a record runs past the end"))?;
        parser.record(RecordId(at as u32), head, Payload(payload)).map_err(corrupt)?;
        at += 1 + payload.len();
    }
    Ok(parser.finish())
}

impl<'a> Parser<'a> {
    fn record(&mut self, id: RecordId, head: RecordHead, mut payload: Payload<'a>) -> Result<(), Fault> {
        let Some(kind) = Kind::from_number(head.kind()) else {
            // A known record with a damaged kind must not pass for a newer one, and be skipped in silence.
            let fits = |&kind: &Kind| RecordHead::new(kind, payload.0.len(), payload.words()).0 >> 8 == head.0 >> 8;
            return if head.kind() == 0 || Kind::ALL.iter().any(fits) {
                Err("a record's kind is wrong")
            } else {
                Ok(())
            };
        };
        if head != RecordHead::new(kind, payload.0.len(), payload.words()) {
            return Err("a record's checksum is wrong");
        }
        match kind {
            Kind::Padding => {}
            Kind::Text => self.definitions.add_text(payload)?,
            Kind::Mapping => self.definitions.add_mapping(payload)?,
            Kind::Function => {
                let (name, file) = (payload.take_text()?, payload.take_text()?);
                self.definitions.functions.insert(id, Function { system_name: name.clone(), name, file });
            }
            Kind::Stack => {
                self.definitions.stacks.push((id, payload));
                self.heap_counts.push(HeapCounts::default());
            }
            Kind::Heap => self.add_heap_counters(payload.take()?)?,
            Kind::Cpu => self.add_cpu_counter(payload.take()?)?,
        }
        Ok(())
    }

    fn add_heap_counters(&mut self, words: [u64; heap::WORDS]) -> Result<(), Fault> {
        let (objects, bytes) = (words[heap::INUSE_OBJECTS], words[heap::INUSE_BYTES]);
        let changed_since_peak = words[heap::PEAK_EPOCH] >= self.header.get(Field::PeakEpoch);
        let peak = if changed_since_peak { words[heap::PEAK_BYTES] } else { bytes };
        // The words of a running program are copied a moment apart, so the totals can be a step behind.
        let counts =
            [words[heap::ALLOC_OBJECTS].max(objects), words[heap::ALLOC_BYTES].max(bytes), objects, bytes, peak];
        let stack = self.definitions.stack_index(words[heap::STACK])?;
        for (sum, count) in self.heap_counts[stack].iter_mut().zip(counts) {
            *sum = sum.checked_add(count).filter(|&sum| sum < 1 << 63).ok_or("a counter is impossibly large")?;
        }
        Ok(())
    }

    fn add_cpu_counter(&mut self, words: [u64; cpu::WORDS]) -> Result<(), Fault> {
        let stack = self.definitions.stack_index(words[cpu::STACK_AND_THREAD])?;
        let samples = words[cpu::SAMPLES];
        let nanoseconds = samples.checked_mul(self.header.get(Field::CpuPeriod));
        let nanoseconds =
            nanoseconds.filter(|time| (time | samples) < 1 << 63).ok_or("a counter is impossibly large")?;
        let name = [words[cpu::THREAD_NAME].to_le_bytes(), words[cpu::THREAD_NAME + 1].to_le_bytes()];
        let name = String::from_utf8_lossy(name.as_flattened()).trim_end_matches('\0').to_owned();
        let labels = vec![
            Label { key: "thread".into(), value: LabelValue::Text(name) },
            Label { key: "tid".into(), value: LabelValue::Number((words[cpu::STACK_AND_THREAD] >> 32) as i64) },
        ];
        if samples > 0 {
            self.cpu.add_sample(&self.definitions, stack, vec![samples as i64, nanoseconds as i64], labels);
        }
        Ok(())
    }

    fn finish(self) -> Snapshot {
        let Self { header, definitions, heap_counts, cpu } = self;
        let (mut heap, mut heap_stacks) = (Draft::default(), Vec::new());
        let whole = |objects: u64| ((objects >> (heap::OBJECT_FRACTION_BITS - 1)).div_ceil(2)) as i64;
        for (stack, &[all_objects, all_bytes, objects, bytes, peak]) in heap_counts.iter().enumerate() {
            if all_objects > 0 {
                let values = vec![whole(all_objects), all_bytes as i64, whole(objects), bytes as i64, peak as i64];
                heap.add_sample(&definitions, stack, values, Vec::new());
                heap_stacks.push(definitions.stacks[stack].0);
            }
        }

        let mut heap = definitions.describe(heap.profile, &header);
        heap.kind = ProfileKind::Heap;
        heap.sample_types = vec![
            SampleType::new(types::ALLOC_OBJECTS, "count"),
            SampleType::new(types::ALLOC_SPACE, "bytes"),
            SampleType::new(types::INUSE_OBJECTS, "count"),
            SampleType::new(types::INUSE_SPACE, "bytes"),
            SampleType::new(types::PEAK_SPACE, "bytes"),
        ];
        heap.default_type = Some(types::INUSE_SPACE.into());
        heap.period = Some((SampleType::new("space", "bytes"), header.get(Field::SamplePeriod) as i64));
        heap.coverage = Coverage {
            estimated: header.get(Field::Estimated) != 0,
            partial: header.get(Field::Partial) != 0,
            dropped_samples: header.get(Field::DroppedSamples),
            ..definitions.coverage.clone()
        };

        let cpu = (header.get(Field::CpuPeriod) != 0).then(|| {
            let mut cpu = definitions.describe(cpu.profile, &header);
            let time = SampleType::new(types::CPU, "nanoseconds");
            cpu.kind = ProfileKind::Cpu;
            cpu.sample_types = vec![SampleType::new(types::SAMPLES, "count"), time.clone()];
            cpu.period = Some((time, header.get(Field::CpuPeriod) as i64));
            cpu.coverage.dropped_samples = header.get(Field::DroppedCpuSamples);
            cpu
        });
        Snapshot { header, heap, heap_stacks, optional: cpu.into_iter().collect(), prefix: definitions.prefix }
    }
}

impl Definitions<'_> {
    fn add_text(&mut self, mut payload: Payload) -> Result<(), Fault> {
        let [key] = payload.take()?;
        match key {
            _ if key == TextKey::Host as u64 => self.origin.host = Some(payload.take_text()?),
            _ if key == TextKey::Command as u64 => self.origin.command = Some(payload.take_text()?),
            _ if key == TextKey::Unfollowed as u64 => self.coverage.unfollowed = Some(payload.take_text()?),
            _ if key == TextKey::Note as u64 => self.coverage.notes.push(payload.take_text()?),
            _ if key == TextKey::Prefix as u64 => self.prefix = Some(payload.take_bytes()?.into()),
            _ => {}
        }
        Ok(())
    }

    fn add_mapping(&mut self, mut payload: Payload) -> Result<(), Fault> {
        let [number, start, limit, file_offset] = payload.take()?;
        let build_id = payload.take_bytes()?.iter().map(|byte| format!("{byte:02x}")).collect();
        self.mapping_ids.insert(number as u16, MappingId(self.mappings.len() as u32));
        self.mappings.push(Mapping { start, limit, file_offset, path: payload.take_text()?, build_id });
        Ok(())
    }

    /// Finds the stack whose id is the low half of `word`.
    fn stack_index(&self, word: u64) -> Result<usize, Fault> {
        let found = self.stacks.binary_search_by_key(&RecordId(word as u32), |&(id, _)| id);
        found.map_err(|_| "counters belong to no stack")
    }

    /// Adds what the heap and CPU profiles have in common.
    fn describe(&self, profile: Profile, header: &Header) -> Profile {
        let known = |field| Some(header.get(field)).filter(|&value| value != 0);
        let origin = Origin {
            pid: known(Field::Pid).map(|pid| pid as u32),
            parent_pid: known(Field::ParentPid).map(|pid| pid as u32),
            started: known(Field::Started),
            time: known(Field::Updated),
            resident_bytes: known(Field::ResidentBytes),
            allocator_free_bytes: header.get(Field::AllocatorFreeBytes).checked_sub(1),
            ..self.origin.clone()
        };
        Profile { mappings: self.mappings.clone(), origin, ..profile }
    }
}

impl Draft {
    fn add_sample(&mut self, definitions: &Definitions, stack: usize, values: Vec<i64>, labels: Vec<Label>) {
        let frames = definitions.stacks[stack].1;
        let mut stack = Vec::with_capacity(frames.0.len());
        stack.extend(frames.words().filter_map(|word| self.location(definitions, Frame(word))));
        self.profile.samples.push(Sample { stack, values, labels });
    }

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
