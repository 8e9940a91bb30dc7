//! Finding the pages that the program may have written a pointer to, in time that does not grow with its address space.

use std::ops::Range;

use super::obstacle::Obstacle;
use super::page_map::PageMap;
use super::ranges::{Ranges, push};
use super::smaps::{self, Mapping, Role};
use super::sparse;
use crate::sys::PageVec;

pub struct Mappings {
    /// Pages that are in memory or in swap, except those of files that were only read.
    pub written: Ranges,
    /// The private mappings of files that have been written to: the data of modules.
    pub module_data: Ranges,
    /// The mappings with written pages that the program has made unreadable.
    pub protected: PageVec<Mapping>,
    /// The memory that `brk` has given.
    pub program_break: Range<usize>,
    pub main_stack: Range<usize>,
}

impl Mappings {
    pub fn read() -> Result<Self, Obstacle> {
        let mut all = Self {
            written: Ranges::EMPTY,
            module_data: Ranges::EMPTY,
            protected: PageVec::EMPTY,
            program_break: 0..0,
            main_stack: 0..0,
        };
        let (page_map, mut sparse_mappings) = (PageMap::open(), PageVec::EMPTY);
        smaps::each_mapping(|mapping| {
            all.note(&mapping)?;
            if !mapping.may_hold_pointers() || page_map.scan(&mapping, &mut all.written)? {
                Ok(())
            } else if sparse::is_sparse(&mapping) {
                push(&mut sparse_mappings, mapping)
            } else {
                page_map.ask_about_each_page(&mapping, &mut all.written)
            }
        })?;
        sparse::narrow_down(sparse_mappings, |part| page_map.ask_about_each_page(part, &mut all.written))?;
        all.written.sort();
        Ok(all)
    }

    fn note(&mut self, mapping: &Mapping) -> Result<(), Obstacle> {
        match mapping.role {
            Role::ProgramBreak if self.program_break.is_empty() => self.program_break = mapping.range(),
            Role::ProgramBreak => self.program_break.end = mapping.end,
            Role::MainStack => self.main_stack = mapping.range(),
            Role::Other => {}
        }
        if !mapping.may_hold_pointers() {
            return Ok(());
        }
        if mapping.protection & libc::PROT_READ == 0 {
            push(&mut self.protected, *mapping)?;
        }
        if mapping.is_file && !mapping.is_shared { self.module_data.add(mapping.range()) } else { Ok(()) }
    }
}
