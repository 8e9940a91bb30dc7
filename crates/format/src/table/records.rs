//! Walking a table's records: each is checked, and handed to the part that knows its kind.

use super::cpu_counters::CpuCounters;
use super::definitions::Definitions;
use super::error::TableError;
use super::header::Header;
use super::heap_counters::HeapCounters;
use super::layout::{HEADER_BYTES, Kind, RecordHead, RecordId, WORD};
use super::payload::{Corruption, Payload};
use super::snapshot::Snapshot;

struct Parser<'a> {
    header: Header,
    definitions: Definitions<'a>,
    heap: HeapCounters,
    cpu: CpuCounters,
}

/// Reads the records in `image`, which is the used part of the table with its header.
pub(super) fn parse(header: Header, image: &[u8]) -> Result<Snapshot, TableError> {
    let words = image.as_chunks::<WORD>().0;
    let definitions = Definitions::new(&header);
    let mut parser = Parser { header, definitions, heap: HeapCounters::default(), cpu: CpuCounters::default() };
    let mut at = HEADER_BYTES / WORD;
    while let Some(&head) = words.get(at) {
        let head = RecordHead(u64::from_le_bytes(head));
        let corrupt = |cause| TableError::Corrupt { offset: (at * WORD) as u64, cause };
        let payload = words[at + 1..].get(..head.payload_words()).ok_or(corrupt("a record runs past the end"))?;
        parser.add_record(RecordId(at as u32), head, Payload(payload)).map_err(corrupt)?;
        at += 1 + payload.len();
    }
    Ok(parser.finish())
}

/// The kind of a sound record, or `None` if it is one that a later writer has added.
fn checked_kind(head: RecordHead, payload: Payload) -> Result<Option<Kind>, Corruption> {
    let head_for = |kind| RecordHead::new(kind, head.payload_words(), payload.words());
    if let Some(kind) = Kind::from_number(head.kind()) {
        return if head == head_for(kind) { Ok(Some(kind)) } else { Err("a record's checksum is wrong") };
    }
    // A known record with a damaged kind must not pass for a newer one, and be skipped in silence.
    let has_known_checksum = Kind::ALL.iter().any(|&kind| head_for(kind).checksum() == head.checksum());
    if head.kind() == 0 || has_known_checksum { Err("a record's kind is wrong") } else { Ok(None) }
}

impl<'a> Parser<'a> {
    fn add_record(&mut self, id: RecordId, head: RecordHead, payload: Payload<'a>) -> Result<(), Corruption> {
        match checked_kind(head, payload)? {
            None | Some(Kind::Padding) => {}
            Some(Kind::Text) => self.definitions.add_text(payload)?,
            Some(Kind::Mapping) => self.definitions.add_mapping(payload)?,
            Some(Kind::Function) => self.definitions.add_function(id, payload)?,
            Some(Kind::Stack) => self.definitions.stacks.push((id, payload)),
            Some(Kind::Heap) => self.heap.add(&self.header, &self.definitions, payload)?,
            Some(Kind::Cpu) => self.cpu.add(&self.header, &self.definitions, payload)?,
        }
        Ok(())
    }

    fn finish(self) -> Snapshot {
        let Self { header, definitions, heap, cpu } = self;
        let (heap, heap_stacks) = heap.finish(&header, &definitions);
        let optional = cpu.finish(&header, &definitions).into_iter().collect();
        Snapshot { header, heap_stacks, prefix: definitions.prefix, heap, optional }
    }
}
