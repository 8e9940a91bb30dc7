//! Unwind rules reduced to one word, and the step from a frame to its caller.
//!
//! CFA is the canonical frame address: the caller's stack pointer before its `call`.

use super::Caller;
use crate::unwind::StackMemory;

/// DWARF's numbers for the registers that are followed from frame to frame.
pub const BX: u8 = 3;
pub const BP: u8 = 6;
pub const SP: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// CFA = base + offset
    Offset,
    /// CFA = *(base + offset) + 8 * addend, in a frame that realigned its stack
    Indirect,
    /// The caller's registers are in the `ucontext_t` at sp
    Signal,
    /// CFA = bp + 16, a guess for code without rules
    FramePointer,
    /// The frame has no caller
    Outermost,
    /// The frame has a rule that none of the above can express
    Unsupported,
}

/// Where a frame keeps its caller's value of a register: unchanged, lost, at `*bp`, or else at CFA - 8 * n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saved(pub u8);

impl Saved {
    pub const UNCHANGED: Self = Self(0);
    pub const AT_BP: Self = Self(254);
    pub const LOST: Self = Self(255);
}

/// From the low bits up: kind (4), base register (4), saved bp (8), saved bx (8), addend (8), offset (32).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u64);

impl Rule {
    pub const FRAME_POINTER: Self = Self::new(Kind::FramePointer, BP, 16).saving(Saved(2), Saved::LOST);

    pub const fn new(kind: Kind, base: u8, offset: i32) -> Self {
        Self(kind as u64 | (base as u64) << 4 | (offset as u32 as u64) << 32)
    }

    pub const fn plain(kind: Kind) -> Self {
        Self::new(kind, SP, 0)
    }

    pub const fn saving(self, bp: Saved, bx: Saved) -> Self {
        Self(self.0 | (bp.0 as u64) << 8 | (bx.0 as u64) << 16)
    }

    pub const fn adding(self, words: u8) -> Self {
        Self(self.0 | (words as u64) << 24)
    }

    pub fn kind(self) -> Kind {
        let kinds = [Kind::Offset, Kind::Indirect, Kind::Signal, Kind::FramePointer, Kind::Outermost];
        kinds.get(self.0 as usize & 15).copied().unwrap_or(Kind::Unsupported)
    }

    fn base(self) -> u8 {
        self.0 as u8 >> 4
    }

    fn offset(self) -> isize {
        (self.0 as i64 >> 32) as isize
    }

    fn saved(self) -> (Saved, Saved) {
        (Saved((self.0 >> 8) as u8), Saved((self.0 >> 16) as u8))
    }

    fn addend(self) -> usize {
        usize::from((self.0 >> 24) as u8) * 8
    }
}

/// The address at which a register's value can be read. Most frames never need the value, so it is not loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place(usize);

impl Place {
    const LOST: Self = Self(0);
    /// The value that the register had on entry to the hook.
    const ON_ENTRY: Self = Self(1);
}

/// Why a step found no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Outermost,
    Lost,
}

/// The registers of one frame.
pub struct Cursor {
    /// An address inside the instruction that the frame is at.
    pub address: usize,
    sp: usize,
    bp: Place,
    bx: Place,
    entry_bp: usize,
    /// Whether the walk so far depended on the caller's frame pointer.
    pub used_entry_bp: bool,
    /// For a frame that a signal interrupted, the `ucontext_t` with all its registers. Otherwise zero.
    context: usize,
}

impl Cursor {
    pub fn at(caller: Caller, memory: &mut impl StackMemory) -> Option<Self> {
        let address = memory.read(caller.sp)?.checked_sub(1)?;
        let (bp, bx) = (Place::ON_ENTRY, Place::LOST);
        Some(Self { address, sp: caller.sp + 8, bp, bx, entry_bp: caller.bp, used_entry_bp: false, context: 0 })
    }

    /// The frame that was interrupted, given the address of a signal's `ucontext_t`.
    pub fn interrupted(context: usize, memory: &mut impl StackMemory) -> Option<Self> {
        Some(Self {
            address: memory.read(in_context(context, libc::REG_RIP))?,
            sp: memory.read(in_context(context, libc::REG_RSP))?,
            bp: Place(in_context(context, libc::REG_RBP)),
            bx: Place(in_context(context, libc::REG_RBX)),
            entry_bp: 0,
            used_entry_bp: false,
            context,
        })
    }

    /// Moves to the caller.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, memory: &mut impl StackMemory) -> Result<(), End> {
        const FROM_SP: u8 = Rule::plain(Kind::Offset).0 as u8;
        let cfa = if rule.0 as u8 == FROM_SP {
            self.sp.wrapping_add_signed(rule.offset())
        } else {
            match rule.kind() {
                Kind::Outermost => return Err(End::Outermost),
                Kind::Signal => {
                    let interrupted = Self::interrupted(self.sp, memory).ok_or(End::Lost)?;
                    *self = Self { used_entry_bp: self.used_entry_bp, ..interrupted };
                    return Ok(());
                }
                _ => self.frame_address(rule, memory).ok_or(End::Lost)?,
            }
        };
        let (bp, bx) = rule.saved();
        self.bp = match bp {
            Saved::AT_BP => self.register(BP, memory).map_or(Place::LOST, Place),
            _ => restore(self.bp, bp, cfa),
        };
        self.bx = restore(self.bx, bx, cfa);
        self.address = memory.read(cfa.wrapping_sub(8)).ok_or(End::Lost)?.checked_sub(1).ok_or(End::Outermost)?;
        (self.sp, self.context) = (cfa, 0);
        Ok(())
    }

    fn frame_address(&mut self, rule: Rule, memory: &mut impl StackMemory) -> Option<usize> {
        let kind = rule.kind();
        if kind == Kind::Unsupported {
            return None;
        }
        let sum = self.register(rule.base(), memory)?.wrapping_add_signed(rule.offset());
        match kind {
            Kind::Indirect => memory.read(sum).map(|cfa| cfa.wrapping_add(rule.addend())),
            // A rule may lead to another stack, but a guess must lead a plausible way up this one.
            Kind::FramePointer => (16..1 << 20).contains(&sum.wrapping_sub(self.sp)).then_some(sum),
            _ => (sum != self.sp).then_some(sum),
        }
    }

    fn register(&mut self, number: u8, memory: &mut impl StackMemory) -> Option<usize> {
        use libc::*;
        const BY_DWARF_NUMBER: [i32; 16] = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11,
            REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        let place = match number {
            SP => return Some(self.sp),
            BP => self.bp,
            BX => self.bx,
            _ if self.context != 0 => Place(in_context(self.context, BY_DWARF_NUMBER[usize::from(number & 15)])),
            _ => Place::LOST,
        };
        match place {
            Place::LOST => None,
            Place::ON_ENTRY => {
                self.used_entry_bp = true;
                Some(self.entry_bp)
            }
            Place(address) => memory.read(address),
        }
    }
}

#[inline(always)]
fn restore(current: Place, saved: Saved, cfa: usize) -> Place {
    match saved {
        Saved::UNCHANGED => current,
        Saved::LOST => Place::LOST,
        Saved(words) => Place(cfa.wrapping_sub(usize::from(words) * 8)),
    }
}

fn in_context(context: usize, register: i32) -> usize {
    context.wrapping_add(std::mem::offset_of!(libc::ucontext_t, uc_mcontext.gregs) + register as usize * 8)
}
