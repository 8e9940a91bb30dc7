//! Reducing a row of `.eh_frame` to a [`Rule`].

use gimli::{CfaRule, Register, RegisterRule, UnwindContextStorage, UnwindExpression, UnwindTableRow, X86_64};

use super::rule::{BP, Kind, Rule, SP, Saved};

/// The rule at `address`. `code` gives the bytes of a DWARF expression.
pub fn reduce<'a>(
    row: &UnwindTableRow<usize, impl UnwindContextStorage<usize>>,
    address: usize,
    code: impl Fn(UnwindExpression<usize>) -> &'a [u8],
) -> Rule {
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => {}
        None | Some(RegisterRule::Undefined) => return Rule::plain(Kind::Outermost),
        Some(_) => return Rule::plain(Kind::Unsupported),
    }
    let frame_address = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => from_register(Kind::Offset, register, offset),
        CfaRule::Expression(expression) => from_expression(code(expression), address),
    };
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Saved::UNCHANGED,
        Some(RegisterRule::Offset(offset @ -2000..=-8)) if offset % 8 == 0 => Saved((offset / -8) as u8),
        Some(RegisterRule::Expression(expression))
            if register == X86_64::RBP && code(expression) == [gimli::DW_OP_breg0.0 + BP, 0] =>
        {
            Saved::AT_BP
        }
        Some(_) => Saved::LOST,
    };
    frame_address.map_or(Rule::plain(Kind::Unsupported), |rule| rule.saving(saved(X86_64::RBP), saved(X86_64::RBX)))
}

fn from_register(kind: Kind, register: Register, offset: i64) -> Option<Rule> {
    let base = u8::try_from(register.0).ok().filter(|&base| base < 16)?;
    // A rule that does not move the stack pointer would repeat its frame for ever.
    let stands_still = kind == Kind::Offset && base == SP && offset <= 0;
    Some(Rule::new(kind, base, offset.try_into().ok().filter(|_| !stands_still)?))
}

/// Knows the two shapes that toolchains emit: a realigned frame's saved stack pointer, and the PLT.
fn from_expression(code: &[u8], address: usize) -> Option<Rule> {
    use gimli::Operation::{And, Deref, Ge, PlusConstant, RegisterOffset, UnsignedConstant};
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = gimli::Expression(gimli::EndianSlice::new(code, gimli::LittleEndian)).operations(encoding);
    let mut next = || operations.next().ok().flatten();

    let RegisterOffset { register, offset, .. } = next()? else { return None };
    match next() {
        None => from_register(Kind::Offset, register, offset),
        Some(Deref { size: 8, .. }) => {
            let addend = match (next(), next()) {
                (None, _) => 0,
                (Some(PlusConstant { value }), None) if value % 8 == 0 => u8::try_from(value / 8).ok()?,
                _ => return None,
            };
            Some(from_register(Kind::Indirect, register, offset)?.adding(addend))
        }
        // Each entry of the PLT pushes one word, at a known offset into its 16 bytes.
        Some(RegisterOffset { register: X86_64::RA, offset: 0, .. }) => {
            let (UnsignedConstant { value: 15 }, And) = (next()?, next()?) else { return None };
            let (UnsignedConstant { value: pushed_at }, Ge) = (next()?, next()?) else { return None };
            from_register(Kind::Offset, register, offset + if address as u64 & 15 >= pushed_at { 8 } else { 0 })
        }
        Some(_) => None,
    }
}
