//! Running call frame instructions, as section 6.4.2 of DWARF 5 defines them.

#![allow(non_upper_case_globals)]

use std::ops::Range;

use gimli::constants::*;

use super::bytes::Bytes;
use super::entries::Cie;
use crate::arch::cfi::{Location, Row};

/// Compilers remember one row at a time, and assembly rarely two.
const REMEMBERED_ROWS: usize = 4;

/// Brings `row` from the start of `code` to `address`, and returns the range that it holds for.
/// Nothing if an instruction is broken or unknown.
#[inline(always)]
pub fn run(mut program: Bytes, cie: &Cie, row: &mut Row, code: Range<usize>, address: usize) -> Option<Range<usize>> {
    let (mut remembered, mut depth) = ([None; REMEMBERED_ROWS], 0);
    let mut start = code.start;
    let scaled = |factor: i64| factor.wrapping_mul(cie.data_alignment);
    while let Some(byte) = program.byte() {
        let (operand, mut advance) = (u64::from(byte & 0x3f), 0);
        // Nearly every instruction is one of the first three.
        match DwCfa(byte & 0xc0) {
            DW_CFA_advance_loc => advance = operand,
            DW_CFA_offset => row.save(operand, Location::Offset(scaled(program.unsigned()? as i64))),
            _ if byte == DW_CFA_def_cfa_offset.0 => row.set_offset(program.unsigned()? as i64),
            DW_CFA_restore => row.restore(operand, &cie.first_row),
            _ => match DwCfa(byte) {
                DW_CFA_nop => {}
                DW_CFA_advance_loc1 => advance = program.byte()?.into(),
                DW_CFA_advance_loc2 => advance = u16::from_le_bytes(program.array()?).into(),
                DW_CFA_advance_loc4 => advance = u32::from_le_bytes(program.array()?).into(),
                DW_CFA_def_cfa_register => row.set_base(program.unsigned()?),
                DW_CFA_def_cfa | DW_CFA_def_cfa_sf => {
                    row.set_base(program.unsigned()?);
                    let is_scaled = byte == DW_CFA_def_cfa_sf.0;
                    row.set_offset(if is_scaled { scaled(program.signed()?) } else { program.unsigned()? as i64 });
                }
                DW_CFA_def_cfa_offset_sf => row.set_offset(scaled(program.signed()?)),
                DW_CFA_def_cfa_expression => row.set_expression(program.block()?.0),
                DW_CFA_remember_state => {
                    *remembered.get_mut(depth)? = Some(*row);
                    depth += 1;
                }
                DW_CFA_restore_state => {
                    depth = depth.checked_sub(1)?;
                    *row = (*remembered.get(depth)?)?;
                }
                DW_CFA_restore_extended => row.restore(program.unsigned()?, &cie.first_row),
                DW_CFA_GNU_args_size => _ = program.unsigned()?,
                other => row.save(program.unsigned()?, location(other, &mut program, scaled)?),
            },
        }
        let end = start.wrapping_add(advance.wrapping_mul(cie.code_alignment) as usize);
        if end > address {
            return Some(start..end.min(code.end));
        }
        start = end;
    }
    Some(start..code.end)
}

/// The rest of an instruction that begins with a register.
#[inline(always)]
fn location(instruction: DwCfa, program: &mut Bytes, scaled: impl Fn(i64) -> i64) -> Option<Location> {
    Some(match instruction {
        DW_CFA_offset_extended => Location::Offset(scaled(program.unsigned()? as i64)),
        DW_CFA_offset_extended_sf => Location::Offset(scaled(program.signed()?)),
        DW_CFA_undefined => Location::Undefined,
        DW_CFA_same_value => Location::Unchanged,
        DW_CFA_expression => Location::Expression(program.block()?.0),
        DW_CFA_val_expression => program.block().and(Some(Location::Other))?,
        DW_CFA_register | DW_CFA_val_offset | DW_CFA_val_offset_sf => program.unsigned().and(Some(Location::Other))?,
        _ => return None,
    })
}
