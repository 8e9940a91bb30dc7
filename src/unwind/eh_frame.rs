//! Finding the rule for an address in a module's `.eh_frame`.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, UnwindSection, UnwindTableRow};

use super::image::Image;
use crate::arch::cfi;
use crate::arch::rule::{Kind, Rule};

/// Fixed arrays, so that gimli does not allocate.
struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Some kilobytes of scratch space, which would not fit on the program's stack.
pub struct RuleFinder(gimli::UnwindContext<usize, Storage>);

impl RuleFinder {
    pub fn new() -> Self {
        Self(gimli::UnwindContext::new_in())
    }

    /// Code that has no rules is taken to keep a frame pointer.
    pub fn rule_at(&mut self, image: Image, address: usize) -> Rule {
        self.described_rule(image, address).unwrap_or(Rule::FRAME_POINTER)
    }

    fn described_rule(&mut self, image: Image, address: usize) -> Option<Rule> {
        let index = image.contents(image.of_type(libc::PT_GNU_EH_FRAME).next()?)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let bytes = image.bytes_from(start as usize)?;
        let (section, bases) = (EhFrame::new(bytes, LittleEndian), bases.set_eh_frame(start));

        let entry = index.table()?.fde_for_address(&section, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
        if entry.is_signal_trampoline() {
            return Some(Rule::plain(Kind::Signal));
        }
        let code = |at: gimli::UnwindExpression<usize>| bytes.get(at.offset..at.offset + at.length).unwrap_or_default();
        let row = entry.unwind_info_for_address(&section, &bases, &mut self.0, address as u64);
        Some(row.map_or(Rule::plain(Kind::Unsupported), |row| cfi::reduce(row, address, code)))
    }
}
