//! The fast path: the few instructions in front of each allocator function. They have no frame, and end in a jump.
//!
//! A stub reads two words of its `Entry`: `dispatch` at offset 0, and `next` at offset 8.

use crate::tables::filter;

/// Neighbouring blocks get neighbouring bytes of the filter, so it is kind to the cache. Being odd, the factor also
/// keeps glibc's arenas apart, which lie at multiples of 64 MiB.
pub const FILTER_FACTOR: u32 = 269;

/// The byte of the filter that [`checking_stub`] tests for `address`.
#[inline(always)]
pub fn filter_index(address: usize) -> usize {
    ((address as u32).wrapping_mul(FILTER_FACTOR) >> (32 - filter::INDEX_BITS)) as usize
}

/// Defines a function that is only `$code`, and exports it if a name is given.
macro_rules! stub {
    ($name:ident $(as $export:literal)?, $($code:expr),+; $($operands:tt)*) => {
        #[unsafe(naked)]
        $(#[cfg_attr(not(test), unsafe(export_name = $export))])?
        pub unsafe extern "C" fn $name() {
            std::arch::naked_asm!(".p2align 5", ".cfi_startproc", $($code),+, ".cfi_endproc", $($operands)*)
        }
    };
}

/// Enters `$target` with four arguments as they came, the entry, and the caller's stack and frame pointers.
/// The frame pointer travels as a floating-point argument, since the integer registers are used up.
macro_rules! slow_stub {
    ($name:ident, $entry:path, $target:path) => {
        $crate::arch::stub!($name,
            "lea r8, [rip + {entry}]", "mov r9, rsp", "movq xmm0, rbp", "jmp {target}";
            entry = sym $entry, target = sym $target);
    };
    // During a leak check, this form goes through `wiping_stub`, with the target as one more argument.
    ($name:ident, $entry:path, $target:path, wiping) => {
        $crate::arch::stub!($name,
            "lea r8, [rip + {entry}]", "mov r9, rsp", "movq xmm0, rbp",
            "cmp byte ptr [rip + {is_on}], 0", "je {target}",
            "lea rax, [rip + {target}]", "movq xmm1, rax", "jmp {wiping}";
            entry = sym $entry, target = sym $target,
            is_on = sym $crate::leak_check::IS_ON, wiping = sym $crate::arch::wiping_stub);
    };
}

/// Goes wherever the entry's `dispatch` says.
macro_rules! dispatching_stub {
    ($name:ident as $export:literal, $entry:path) => {
        $crate::arch::stub!($name as $export, "jmp qword ptr [rip + {entry}]"; entry = sym $entry);
    };
}

/// Takes the size plus 1 off the thread's countdown. If that is too much, it undoes this and goes to `$slow`.
/// With `freeing`, it first does what [`checking_stub`] does.
macro_rules! counting_stub {
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path, size = argument 0) => {
        $crate::arch::counting_stub!(@ $name $(as $export)?, $entry, $slow, "", "rdi";);
    };
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path, size = argument 1) => {
        $crate::arch::counting_stub!(@ $name $(as $export)?, $entry, $slow, "", "rsi";);
    };
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path, size = argument 2) => {
        $crate::arch::counting_stub!(@ $name $(as $export)?, $entry, $slow, "", "rdx";);
    };
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path, size = product) => {
        $crate::arch::counting_stub!(@ $name $(as $export)?, $entry, $slow, "mov rcx, rdi; imul rcx, rsi", "rcx";);
    };
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path, size = argument 1, freeing) => {
        $crate::arch::counting_stub!(@ $name $(as $export)?, $entry, $slow, $crate::arch::checking_stub!(@test), "rsi";
            factor = const $crate::arch::FILTER_FACTOR,
            shift = const 32 - $crate::tables::filter::INDEX_BITS,
            filter = sym $crate::tables::filter::FILTER);
    };
    (@ $name:ident $(as $export:literal)?, $entry:path, $slow:path, $first:expr, $size:literal; $($operands:tt)*) => {
        $crate::arch::stub!($name $(as $export)?,
            $first,
            "mov rax, qword ptr [rip + heapprof_thread@gottpoff]",
            "stc",
            concat!("sbb qword ptr fs:[rax], ", $size),
            "jc 2f",
            "jmp qword ptr [rip + {entry} + 8]",
            "2:",
            concat!("adc qword ptr fs:[rax], ", $size),
            "jmp {slow}";
            entry = sym $entry, slow = sym $slow, $($operands)*);
    };
}

/// Goes to `$slow` if the filter says that the block in the first argument may have a record.
macro_rules! checking_stub {
    (@test) => {
        "imul eax, edi, {factor}; shr eax, {shift}; lea rcx, [rip + {filter}]; cmp byte ptr [rcx + rax], 0; jne {slow}"
    };
    ($name:ident $(as $export:literal)?, $entry:path, $slow:path) => {
        $crate::arch::stub!($name $(as $export)?,
            $crate::arch::checking_stub!(@test), "jmp qword ptr [rip + {entry} + 8]";
            entry = sym $entry, slow = sym $slow,
            factor = const $crate::arch::FILTER_FACTOR,
            shift = const 32 - $crate::tables::filter::INDEX_BITS,
            filter = sym $crate::tables::filter::FILTER);
    };
}

/// Exports a function that takes a pointer and then any number of them. It calls `$target` with the first, and with the
/// others as an array: those in registers are pushed right below those on the stack, in place of the return address.
macro_rules! listing_stub {
    ($name:ident as $export:literal, $target:path) => {
        $crate::arch::stub!($name as $export,
            "pop r11", ".cfi_def_cfa_offset 0", ".cfi_register rip, r11",
            ".irp register, r9, r8, rcx, rdx, rsi, r11", "push \\register", ".cfi_adjust_cfa_offset 8", ".endr",
            ".cfi_offset rip, -48",
            "lea rsi, [rsp + 8]",
            "call {target}",
            "mov r11, [rsp]", "mov [rsp + 40], r11", ".cfi_offset rip, -8",
            "add rsp, 40", ".cfi_def_cfa_offset 8",
            "ret";
            target = sym $target);
    };
}

/// Exports a function that goes to `$target` if its first argument is one of `$numbers`, and else to the one in `$next`.
macro_rules! selecting_stub {
    ($name:ident as $export:literal, $next:path, $target:path, [$($label:ident = $number:expr),+]) => {
        $crate::arch::stub!($name as $export,
            $(concat!("cmp edi, {", stringify!($label), "}; je {target}"),)+
            "jmp qword ptr [rip + {next}]";
            next = sym $next, target = sym $target, $($label = const $number),+);
    };
}

/// Calls `$first` with its one argument. That returns a function and an argument, and the stub jumps to it.
macro_rules! prefixing_stub {
    ($name:ident, $first:path) => {
        $crate::arch::stub!($name,
            "push rax", ".cfi_adjust_cfa_offset 8", "call {first}", "pop rcx", ".cfi_adjust_cfa_offset -8",
            "mov rdi, rdx", "jmp rax";
            first = sym $first);
    };
}

/// Lets `csrc/` call a Rust function by `$name`, which `no_mangle` would also export from the library.
macro_rules! hidden_alias {
    ($name:literal, $target:path) => {
        std::arch::global_asm!(
            ".pushsection .text",
            concat!(".globl ", $name, "; .hidden ", $name, "; ", $name, ":"),
            ".cfi_startproc", "jmp {target}", ".cfi_endproc",
            ".popsection",
            target = sym $target,
        );
    };
}

pub(crate) use {
    checking_stub, counting_stub, dispatching_stub, hidden_alias, listing_stub, prefixing_stub, selecting_stub,
    slow_stub, stub,
};
