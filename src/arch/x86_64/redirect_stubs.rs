//! The parts of a redirected call that need a frame, and so unwind rules. Each is entered with one word on the stack
//! above the return address.

#![allow(unsafe_code)]

use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use super::{Caller, stub};
use crate::hooks::entry::{Arguments, Entry, Shape};
use crate::hooks::intercept::{self, Allocation};
use crate::lifecycle::{self, Phase};
use crate::thread;

/// What the callers of a function may rely on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    Standard,
    /// A compiler that has seen the function's body lets callers keep values in any register that it does not use,
    /// and leave the stack unaligned.
    KeepsEverything,
}

/// A redirected function, as its slow path knows it.
#[repr(C)]
pub struct Record {
    pub entry: Entry,
    /// Takes what `slow_stub` passes.
    handler: usize,
}

impl Record {
    pub fn new(name: &'static std::ffi::CStr, shape: Shape, may_throw: bool) -> Self {
        let handler = if may_throw { intercept_throwing as *const () } else { intercept::any as *const () };
        Self { entry: Entry::new(name, shape, slow), handler: handler as usize }
    }
}

static HAS_XSAVE: AtomicBool = AtomicBool::new(false);
/// The SSE, AVX and AVX-512 registers, and the room that they take.
const VECTOR_STATE: u32 = 0xe6;
const VECTOR_BYTES: usize = 2688;

/// The slow path, whose word is the [`Record`], and the framed call, whose word is the countdown to go on with.
pub fn for_convention(convention: Convention, shape: Shape) -> (usize, usize) {
    let (slow, framed): (unsafe extern "C" fn(), unsafe extern "C" fn()) = match convention {
        Convention::Standard => (slow, framed),
        Convention::KeepsEverything => {
            HAS_XSAVE.store(std::arch::is_x86_feature_detected!("xsave"), Relaxed);
            (if shape.size().is_some() { slow_keeping } else { slow_keeping_rax }, framed_keeping)
        }
    };
    (slow as usize, framed as usize)
}

stub!(slow,
    ".cfi_def_cfa_offset 16", "pop r8", ".cfi_def_cfa_offset 8",
    "mov r9, rsp", "movq xmm0, rbp", "jmp qword ptr [r8 + {handler}]";
    handler = const offset_of!(Record, handler));

macro_rules! slow_keeping {
    ($name:ident, $keep_result:literal) => {
        stub!($name,
            ".cfi_def_cfa_offset 16", "push rbp", ".cfi_def_cfa_offset 24", ".cfi_offset rbp, -24",
            "mov rbp, rsp", ".cfi_def_cfa_register rbp",
            "push rax; push rcx; push rdx; push rsi; push rdi; push r8; push r9; push r10; push r11",
            "sub rsp, {bytes}", "and rsp, -64",
            "cmp byte ptr [rip + {has_xsave}], 0", "jne 2f", "fxsave [rsp]", "jmp 3f",
            "2:",
            // xsave fills only part of its header, and xrstor wants zeros in the rest.
            "xor edx, edx", ".irp at, 512, 520, 528, 536, 544, 552, 560, 568", r"mov [rsp + \at], rdx", ".endr",
            "mov eax, {state}", "xsave [rsp]", "mov rdx, [rbp - 24]",
            "3:",
            "mov r8, [rbp + 8]", "lea r9, [rbp + 16]", "movq xmm0, qword ptr [rbp]", "call qword ptr [r8 + {handler}]",
            $keep_result,
            "cmp byte ptr [rip + {has_xsave}], 0", "jne 4f", "fxrstor [rsp]", "jmp 5f",
            "4:", "xor edx, edx", "mov eax, {state}", "xrstor [rsp]",
            "5:",
            "lea rsp, [rbp - 72]",
            "pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rdx; pop rcx; pop rax",
            "pop rbp", ".cfi_def_cfa rsp, 16", ".cfi_restore rbp",
            "add rsp, 8", ".cfi_def_cfa_offset 8", "ret";
            bytes = const VECTOR_BYTES, state = const VECTOR_STATE, has_xsave = sym HAS_XSAVE,
            handler = const offset_of!(Record, handler));
    };
}

slow_keeping!(slow_keeping, "mov [rbp - 8], rax");
slow_keeping!(slow_keeping_rax, "");

// These two call the code at rax, and then put the countdown back.
stub!(framed,
    ".cfi_personality 0x1b, {on_unwind}", ".cfi_def_cfa_offset 16",
    "call rax",
    "mov rcx, qword ptr [rip + heapprof_thread@gottpoff]", "pop qword ptr fs:[rcx]", ".cfi_def_cfa_offset 8", "ret";
    on_unwind = sym on_unwind);

stub!(framed_keeping,
    ".cfi_personality 0x1b, {on_unwind}", ".cfi_def_cfa_offset 16",
    "call rax",
    "push rcx", ".cfi_def_cfa_offset 24", "push qword ptr [rsp + 8]", ".cfi_def_cfa_offset 32",
    "mov rcx, qword ptr [rip + heapprof_thread@gottpoff]", "pop qword ptr fs:[rcx]", ".cfi_def_cfa_offset 24",
    "pop rcx", ".cfi_def_cfa_offset 16", "add rsp, 8", ".cfi_def_cfa_offset 8", "ret";
    on_unwind = sym on_unwind);

/// Ends the suspension of the countdown when an exception passes. It asks the unwinder nothing, so it suits a program
/// that carries its own.
extern "C" fn on_unwind(_version: i32, actions: i32) -> i32 {
    const CLEANUP_PHASE: i32 = 2;
    const CONTINUE_UNWIND: i32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        thread::current().gap.discard();
    }
    CONTINUE_UNWIND
}

/// The frame of [`intercept_throwing`].
#[repr(C, align(16))]
struct ThrowingCall {
    arguments: Arguments,
    allocation: MaybeUninit<Allocation>,
}

// As `intercept::any` for a function that returns a new block, but no Rust frame is in the way of an exception.
stub!(intercept_throwing,
    ".cfi_personality 0x1b, {on_unwind}",
    "sub rsp, {frame}", ".cfi_adjust_cfa_offset {frame}",
    "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
    "mov rdi, rsp; mov rsi, r8; mov rdx, r9; movq rcx, xmm0", "call {begin}",
    "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]", "call rax",
    "mov rdi, rsp; mov rsi, rax", "call {finish}",
    "add rsp, {frame}", ".cfi_def_cfa_offset 8", "ret";
    frame = const size_of::<ThrowingCall>() + 8, on_unwind = sym on_unwind, begin = sym begin, finish = sym finish);

/// Returns the function to call.
extern "C" fn begin(call: &mut ThrowingCall, entry: &Entry, sp: usize, bp: usize) -> usize {
    let size = entry.shape.size().map_or(0, |size| size.of(&call.arguments));
    call.allocation.write(Allocation::begin(size, Caller { sp, bp }, lifecycle::phase() == Phase::Recording));
    entry.next()
}

unsafe extern "C" fn finish(call: &ThrowingCall, block: usize) -> usize {
    // SAFETY: `begin` came first.
    unsafe { call.allocation.assume_init() }.finish(block);
    block
}

const SPARE_COUNT: usize = 128;
static SPARE_RECORDS: [AtomicUsize; SPARE_COUNT] = [const { AtomicUsize::new(0) }; SPARE_COUNT];

stub!(spare_entrances,
    ".set heapprof_spare, 0", ".rept {count}",
    "push qword ptr [rip + {records} + 8 * heapprof_spare]", ".cfi_def_cfa_offset 16",
    "jmp {slow}", ".cfi_def_cfa_offset 8", ".p2align 4",
    ".set heapprof_spare, heapprof_spare + 1", ".endr";
    count = const SPARE_COUNT, records = sym SPARE_RECORDS, slow = sym slow);

/// A way into the slow path of `record`, for a process in which no code can be written. Nothing once they are used up.
pub fn spare_entrance(record: &'static Record) -> Option<usize> {
    let take = |slot: &AtomicUsize| slot.compare_exchange(0, &raw const *record as usize, Release, Relaxed).is_ok();
    SPARE_RECORDS.iter().position(take).map(|index| spare_entrances as *const () as usize + 16 * index)
}
