//! What a leak check needs of the machine: the registers of a thread, and stubs that leave no stale pointer behind.

#![allow(unsafe_code)]

use super::Caller;

/// The callee-saved registers of a function's caller, as [`spilling_stub`] pushed them. The live stack begins here.
#[repr(C)]
pub struct Spilled {
    others: [usize; 6],
    bp: usize,
    return_address: usize,
}

impl Spilled {
    pub fn caller(&self) -> Caller {
        Caller { sp: &raw const self.return_address as usize, bp: self.bp }
    }
}

/// Calls `$target` with two arguments as they came, and a [`Spilled`].
macro_rules! spilling_stub {
    ($name:ident $(as $export:literal)?, $target:path) => {
        $crate::arch::stub!($name $(as $export)?,
            "push rbp; .cfi_adjust_cfa_offset 8",
            "push rbx; .cfi_adjust_cfa_offset 8",
            "push r12; .cfi_adjust_cfa_offset 8",
            "push r13; .cfi_adjust_cfa_offset 8",
            "push r14; .cfi_adjust_cfa_offset 8",
            "push r15; .cfi_adjust_cfa_offset 8",
            "push 0; .cfi_adjust_cfa_offset 8",
            "mov rdx, rsp",
            "call {target}",
            "add rsp, 56; .cfi_adjust_cfa_offset -56",
            "ret";
            target = sym $target);
    };
}

pub(crate) use spilling_stub;

/// More than the slow path and the allocator spill addresses into, and less than the unwinder has already used.
const WIPED_BYTES: usize = 768;

// Takes what `slow_stub` passes. After the call it wipes the dead frames, and the registers that the caller may not
// rely on: a later frame or a blocked thread would keep a copy of the block's address there, and hide its loss.
super::stub!(wiping_stub,
    "push 0; .cfi_adjust_cfa_offset 8",
    "call {target}",
    "sub rsp, {bytes}; .cfi_adjust_cfa_offset {bytes}",
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; pxor xmm\\n, xmm\\n; .endr",
    "mov ecx, {bytes}",
    "2:",
    ".irp n,16,32,48,64; movups [rsp + rcx - \\n], xmm0; .endr",
    "sub ecx, 64",
    "jnz 2b",
    ".irp r,edx,esi,edi,r8d,r9d,r10d,r11d; xor \\r, \\r; .endr",
    "add rsp, {bytes} + 8; .cfi_adjust_cfa_offset -{bytes} - 8",
    "ret";
    target = sym crate::leak_check::calls::intercept, bytes = const WIPED_BYTES);

/// The general registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    /// rax, rcx, and then the others but rsp.
    pub general: [usize; 15],
}

impl Registers {
    pub fn of_tracee(r: &libc::user_regs_struct) -> Self {
        let general =
            [r.rax, r.rcx, r.rbx, r.rdx, r.rsi, r.rdi, r.rbp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
        Self { pc: r.rip as usize, sp: r.rsp as usize, general: general.map(|word| word as usize) }
    }

    pub fn of_context(context: &libc::ucontext_t) -> Self {
        use libc::*;
        let register = |index: c_int| context.uc_mcontext.gregs[index as usize] as usize;
        let general = [
            REG_RAX, REG_RCX, REG_RBX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_R8, REG_R9, REG_R10, REG_R11, REG_R12,
            REG_R13, REG_R14, REG_R15,
        ];
        Self { pc: register(REG_RIP), sp: register(REG_RSP), general: general.map(register) }
    }

    /// `syscall` leaves the address after it in rcx. To restart a call, the kernel steps back over its two bytes.
    pub fn is_in_system_call(&self) -> bool {
        [self.pc, self.pc + 2].contains(&self.general[1])
    }

    /// Whether the thread is about to see a system call fail with EINTR.
    pub fn was_interrupted(&self) -> bool {
        self.general[1] == self.pc && self.general[0] as isize == -libc::EINTR as isize
    }
}

/// The register sets with a tracee's vector registers, the fullest first.
pub const VECTOR_SETS: [usize; 2] = [0x202, libc::NT_PRFPREG as usize];
/// Those sets have every vector register within this many words, up to AVX-512.
pub const VECTOR_WORDS: usize = 336;

/// Makes the kernel run a tracee's interrupted call again, unless a signal handler comes first.
pub fn restart_system_call(registers: &mut libc::user_regs_struct) {
    const ERESTARTNOHAND: i64 = 514;
    // The descriptor is gone even so, and its number may be in use again.
    if registers.orig_rax != libc::SYS_close as u64 {
        registers.rax = -ERESTARTNOHAND as u64;
    }
}

/// Where the kernel put the vector registers of the code that a signal interrupted.
pub fn vectors_of(context: &libc::ucontext_t) -> std::ops::Range<usize> {
    let start = context.uc_mcontext.fpregs as usize;
    start..(start + VECTOR_WORDS * size_of::<usize>()).min(context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize)
}

/// `clone`, with a child that runs `job(argument)` on the stack that ends at `top`, and then exits.
///
/// # Safety
/// `top` must be the 16-byte aligned end of an unused stack, and `job` must not unwind.
#[unsafe(naked)]
pub unsafe extern "C" fn clone_onto(flags: usize, top: usize, argument: usize, job: extern "C" fn(usize)) -> isize {
    std::arch::naked_asm!(
        "mov r9, rcx",
        "mov eax, {clone}",
        "syscall",
        "test eax, eax",
        "jz 2f",
        "ret",
        "2:",
        "mov rdi, rdx",
        "call r9",
        "xor edi, edi",
        "mov eax, {exit}",
        "syscall",
        "ud2",
        clone = const libc::SYS_clone,
        exit = const libc::SYS_exit,
    )
}
