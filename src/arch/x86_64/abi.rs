//! The constants of the ABI, and the registers with which a hook was called.

#![allow(unsafe_code)]

use std::marker::PhantomData;

pub const PAGE: usize = 4096;

/// How a seccomp filter sees this architecture: AUDIT_ARCH_X86_64.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// How far below its stack pointer a function may keep data.
pub const RED_ZONE: usize = 128;

/// Code that is jumped to with the caller's own arguments.
pub type Stub = unsafe extern "C" fn();

/// The registers that calls preserve, apart from the two in [`Caller`]: rbx and r12 to r15.
pub type KeptRegisters = [usize; 5];

/// The caller of a hook, as its registers were on entry. The call is still under way during `'call`.
///
/// A slow path takes this as its last argument. Four arguments, the entry and the stack pointer use up the integer
/// registers, so the frame pointer is typed as a float: the ABI then passes it in xmm0, and the stub needs no frame.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller<'call> {
    sp: usize,
    bp: f64,
    call: PhantomData<&'call usize>,
}

impl Caller<'_> {
    /// # Safety
    /// `sp` must point at the return address of a call that this thread is inside, for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(sp: usize, bp: usize) -> Self {
        Self { sp, bp: f64::from_bits(bp as u64), call: PhantomData }
    }

    #[inline(always)]
    pub fn stack_pointer(self) -> usize {
        self.sp
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> usize {
        self.bp.to_bits() as usize
    }

    /// An address that tells this call from the others on the stack: that of the word below its return address, where
    /// a trampoline's stack pointer stands. It is a multiple of 8.
    #[inline(always)]
    pub fn call_address(self) -> usize {
        self.sp - 8
    }

    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: the call is still under way, so its return address is on the stack.
        unsafe { (self.sp as *const usize).read_unaligned() }
    }
}
