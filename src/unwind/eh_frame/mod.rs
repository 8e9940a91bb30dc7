//! Finding the rule for an address in a module's `.eh_frame`.
//!
//! gimli takes about 3,000 instructions for this, because it tracks every register, and a large C++ program shows
//! thousands of new addresses while it starts. This tracks three registers. The tests compare it with gimli.

mod bytes;
mod entries;
mod program;

use std::ops::Range;

use self::entries::{Cie, Tables};
use super::image::Image;
use crate::arch::rule::{Kind, Rule};

/// Remembers the last module, common entry and row, since new addresses come in neighbourhoods.
pub struct RuleFinder {
    tables: Option<(Image, Tables)>,
    cie: Option<Cie>,
    row: (Range<usize>, Rule),
}

impl RuleFinder {
    /// Start again from this whenever a module is unloaded.
    pub const NEW: Self = Self { tables: None, cie: None, row: (0..0, Rule(0)) };

    /// Code that has no rules is taken to keep a frame pointer.
    #[inline(always)]
    pub fn rule_at(&mut self, image: Image, address: usize) -> Rule {
        if self.row.0.contains(&address) {
            return self.row.1;
        }
        self.described_rule(image, address).unwrap_or(Rule::FRAME_POINTER)
    }

    fn described_rule(&mut self, image: Image, address: usize) -> Option<Rule> {
        if self.tables.as_ref().is_none_or(|(last, _)| *last != image) {
            self.tables = Some((image, Tables::of(image)?));
        }
        let (cie, code, instructions) = self.tables.as_ref()?.1.entry_for(address, &mut self.cie)?;
        if cie.is_signal_trampoline {
            return Some(Rule::plain(Kind::Signal));
        }
        let mut row = cie.first_row;
        let Some(range) = program::run(instructions, cie, &mut row, code, address) else {
            return Some(Rule::plain(Kind::Unsupported));
        };
        let rule = row.reduce(address);
        if !row.depends_on_address() {
            self.row = (range, rule);
        }
        Some(rule)
    }
}

#[cfg(test)]
mod tests;
