//! The record of each interpreted function.
//!
//! A function is known by its text, and never by the interpreter's object, which a collector may move or reuse.

use std::hash::BuildHasher;

use bytemuck::Zeroable;
use heapprof_format::table::layout::{Kind, RecordId, string_words};

use super::language::Call;
use crate::base::thread::Guard;
use crate::sys::PageVec;
use crate::tables::probe_table::{ProbeTable, Slot, spread};
use crate::tables::shared::SharedTable;

/// A program can give a method or an `eval` a name of any length, and a record has a limit.
const LONGEST_PIECE: usize = 4096;

#[derive(Clone, Copy, Zeroable)]
struct Known {
    /// The hash of the name and the file. With 64 bits, a million functions collide in fewer than one run in ten
    /// million.
    hash: u64,
    record: u64,
}

impl Slot for Known {
    const VACANT: Self = Self { hash: 0, record: 0 };

    fn is_vacant(&self) -> bool {
        self.record == 0
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

pub struct Functions {
    known: ProbeTable<Known>,
    name: PageVec<u8>,
}

impl Functions {
    pub const EMPTY: Self = Self { known: ProbeTable::EMPTY, name: PageVec::EMPTY };

    /// The record of the function that `call` is in, which is added if it is new.
    pub fn record_of(&mut self, call: &Call, table: &SharedTable, guard: &Guard) -> Option<RecordId> {
        let hash = spread(rustc_hash::FxBuildHasher.hash_one((call.name, call.file)));
        let add = || {
            self.name.truncate(0);
            for piece in call.name {
                self.name.append(shortened(piece))?;
            }
            let words = string_words(&self.name).chain(string_words(shortened(call.file)));
            Some(Known { hash, record: table.append(Kind::Function, words, guard)?.0.into() })
        };
        self.known.find_or_add(hash, |known| known.hash == hash, add).map(|known| RecordId(known.record as u32))
    }
}

fn shortened(text: &[u8]) -> &[u8] {
    &text[..text.len().min(LONGEST_PIECE)]
}
