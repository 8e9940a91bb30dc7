//! x86-64 and its System V calling convention.

pub mod cfi;
pub mod decode;
pub mod front;
mod machine;
pub mod redirect_stubs;
mod roots;
pub mod rule;
mod stubs;

pub use machine::{
    abandon_stack, return_from_signal, run_on_stack, syscall, thread_control_block, thread_state, with_registers,
};
pub(crate) use roots::spilling_stub;
pub use roots::{
    Registers, Spilled, VECTOR_SETS, VECTOR_WORDS, clone_onto, restart_system_call, vectors_of, wiping_stub,
};
pub use stubs::{FILTER_FACTOR, filter_index};
pub(crate) use stubs::{
    checking_stub, counting_stub, dispatching_stub, hidden_alias, listing_stub, prefixing_stub, selecting_stub,
    slow_stub, stub,
};

pub const PAGE: usize = 4096;

/// How a seccomp filter sees this architecture: AUDIT_ARCH_X86_64.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// How far below its stack pointer a function may keep data.
pub const RED_ZONE: usize = 128;

/// The caller of a hook, as its registers were on entry.
#[derive(Clone, Copy)]
pub struct Caller {
    /// Points at the return address.
    pub sp: usize,
    pub bp: usize,
}

/// The registers that calls preserve, apart from the two in [`Caller`]: rbx and r12 to r15.
pub type KeptRegisters = [usize; 5];

impl Caller {
    /// From the last two arguments that `slow_stub` passes.
    #[inline(always)]
    pub fn from_stub(sp: usize, bp: f64) -> Self {
        Self { sp, bp: bp.to_bits() as usize }
    }
}
