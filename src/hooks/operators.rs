//! Every form of C++ `new` and `delete`.
//!
//! The C++ runtime's operators call malloc and free, so calls to them pass straight through and are counted there.
//! An allocator's own operators may not, and are counted here.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use super::entry::{Entry, Shape, Size, Stub};
use super::intercept::{self, Allocation};
use super::next::{self, Allocator};
use crate::arch::{Caller, PAGE, checking_stub, counting_stub, dispatching_stub, hidden_alias, slow_stub};
use crate::lifecycle::{self, Phase};
use crate::sys;
use crate::unwind::loader;

unsafe extern "C" {
    fn heapprof_intercept_new();
    fn heapprof_substitute_new();
}

/// The stubs pass a pointer to the entry, which is also one to the whole.
#[repr(C)]
pub struct Operator {
    entry: Entry,
    exported: Stub,
    /// The fast path, for when the operator is the allocator's own.
    fast: Stub,
    /// For when no operator follows ours.
    substitute: Stub,
}

macro_rules! operators {
    (new: $($new:ident $new_name:literal $new_export:literal),*;
     delete: $($delete:ident $delete_name:literal $delete_export:literal),*;) => {
        $(mod $new {
            use super::*;
            const SHAPE: Shape = Shape::Allocate { size: Size::Argument(0) };
            pub static OPERATOR: Operator = Operator { entry: Entry::new($new_name, SHAPE, slow), exported, fast, substitute };
            dispatching_stub!(exported as $new_export, OPERATOR);
            counting_stub!(fast, OPERATOR, slow, size = argument 0);
            slow_stub!(slow, OPERATOR, heapprof_intercept_new);
            slow_stub!(substitute, OPERATOR, heapprof_substitute_new);
        })*
        $(mod $delete {
            use super::*;
            const SHAPE: Shape = Shape::Release { block: 0 };
            pub static OPERATOR: Operator = Operator { entry: Entry::new($delete_name, SHAPE, slow), exported, fast, substitute };
            dispatching_stub!(exported as $delete_export, OPERATOR);
            checking_stub!(fast, OPERATOR, slow);
            slow_stub!(slow, OPERATOR, intercept::any, wiping);
            slow_stub!(substitute, OPERATOR, substitute_delete);
        })*
        static OPERATORS: [&Operator; 20] = [$(&$new::OPERATOR,)* $(&$delete::OPERATOR,)*];
    };
}

operators! {
    new:
        new c"_Znwm" "_Znwm",
        new_array c"_Znam" "_Znam",
        new_nothrow c"_ZnwmRKSt9nothrow_t" "_ZnwmRKSt9nothrow_t",
        new_array_nothrow c"_ZnamRKSt9nothrow_t" "_ZnamRKSt9nothrow_t",
        new_aligned c"_ZnwmSt11align_val_t" "_ZnwmSt11align_val_t",
        new_array_aligned c"_ZnamSt11align_val_t" "_ZnamSt11align_val_t",
        new_aligned_nothrow c"_ZnwmSt11align_val_tRKSt9nothrow_t" "_ZnwmSt11align_val_tRKSt9nothrow_t",
        new_array_aligned_nothrow c"_ZnamSt11align_val_tRKSt9nothrow_t" "_ZnamSt11align_val_tRKSt9nothrow_t";
    delete:
        delete c"_ZdlPv" "_ZdlPv",
        delete_array c"_ZdaPv" "_ZdaPv",
        delete_sized c"_ZdlPvm" "_ZdlPvm",
        delete_array_sized c"_ZdaPvm" "_ZdaPvm",
        delete_nothrow c"_ZdlPvRKSt9nothrow_t" "_ZdlPvRKSt9nothrow_t",
        delete_array_nothrow c"_ZdaPvRKSt9nothrow_t" "_ZdaPvRKSt9nothrow_t",
        delete_aligned c"_ZdlPvSt11align_val_t" "_ZdlPvSt11align_val_t",
        delete_array_aligned c"_ZdaPvSt11align_val_t" "_ZdaPvSt11align_val_t",
        delete_sized_aligned c"_ZdlPvmSt11align_val_t" "_ZdlPvmSt11align_val_t",
        delete_array_sized_aligned c"_ZdaPvmSt11align_val_t" "_ZdaPvmSt11align_val_t",
        delete_aligned_nothrow c"_ZdlPvSt11align_val_tRKSt9nothrow_t" "_ZdlPvSt11align_val_tRKSt9nothrow_t",
        delete_array_aligned_nothrow c"_ZdaPvSt11align_val_tRKSt9nothrow_t" "_ZdaPvSt11align_val_tRKSt9nothrow_t";
}

/// Finds what follows each operator, and picks its path. Takes the loader's lock.
pub fn resolve(allocator: &Allocator) {
    let has_runtime = loader::symbol(libc::RTLD_NEXT, c"_Znwm").is_some();
    let mut all_pass_through = true;
    for Operator { entry, fast, substitute, .. } in OPERATORS {
        let found = has_runtime.then(|| loader::symbol(libc::RTLD_NEXT, entry.name)).flatten();
        entry.set_next(found.unwrap_or(*substitute as usize));
        all_pass_through &= found.is_some_and(|function| !allocator.owns(function));
        match entry.shape {
            _ if !found.is_some_and(|function| allocator.owns(function)) => entry.dispatch_to(entry.next()),
            Shape::Release { .. } => entry.dispatch_to(*fast as usize),
            // The first call shows whether it reaches another hook: see `finish_new`.
            _ => {}
        }
    }
    if all_pass_through || !has_runtime && !loader::is_needed(b"libheapprof") {
        withdraw();
    }
}

/// Hides our operators from the loader, when they have nothing to count. Whatever is bound from now on gets those
/// that it would have had without us. That saves a jump, and a C program's plugin keeps its own operators.
fn withdraw() {
    // The address of an exported function is the executable's, if that has one of the same name.
    let ours = loader::code_around(withdraw as fn() as usize);
    let entry = |address| ours.contains(&address).then(|| loader::symbol_entry(address)).flatten();
    let symbols = OPERATORS.map(|operator| entry(operator.exported as usize));
    let symbols = symbols.iter().flatten();
    let (Some(&first), Some(&last)) = (symbols.clone().min(), symbols.clone().max()) else { return };
    let start = first as usize & !(PAGE - 1);
    let length = last as usize + size_of::<libc::Elf64_Sym>() - start;
    // SAFETY: the pages are our own read-only symbol table. The loader passes over a symbol whose value is zero.
    unsafe {
        if sys::call(libc::SYS_mprotect, [start, length, (libc::PROT_READ | libc::PROT_WRITE) as usize]).is_ok() {
            symbols.for_each(|&symbol| (*symbol).st_value = 0);
            _ = sys::call(libc::SYS_mprotect, [start, length, libc::PROT_READ as usize]);
        }
    }
}

/// `struct call` of `csrc/operator_new.c`.
#[repr(C)]
struct Call {
    block: usize,
    state: MaybeUninit<(&'static Operator, Allocation)>,
}

const _: () = assert!(size_of::<Call>() <= 9 * size_of::<usize>() && align_of::<Call>() == align_of::<usize>());

hidden_alias!("heapprof_begin_new", begin_new);
hidden_alias!("heapprof_finish_new", finish_new);
hidden_alias!("heapprof_try_new", try_new);
hidden_alias!("heapprof_find_new", find_new);

/// Returns the function to call.
extern "C" fn begin_new(call: &mut Call, operator: &'static Operator, size: u64, sp: usize, bp: usize) -> usize {
    let is_recording = lifecycle::phase() == Phase::Recording;
    call.state.write((operator, Allocation::begin(size, Caller { sp, bp }, is_recording)));
    if next::is_known() { operator.entry.next() } else { operator.substitute as usize }
}

/// Also runs when the operator throws.
unsafe extern "C" fn finish_new(call: &Call) {
    // SAFETY: `begin_new` came first.
    let (Operator { entry, fast, .. }, allocation) = unsafe { call.state.assume_init() };
    let called_a_hook = allocation.finish(call.block);
    if call.block != 0 && next::allocator().is_some_and(|next| next.is_familiar && next.owns(entry.next())) {
        entry.dispatch_to(if called_a_hook { entry.next() } else { *fast as usize });
    }
}

extern "C" fn try_new(operator: &Operator, size: usize, alignment: usize) -> *mut libc::c_void {
    let is_aligned = operator.entry.name.to_bytes().get(5..9) == Some(b"St11");
    // SAFETY: these have no preconditions. They are the program's malloc, as a C++ runtime would call it.
    unsafe { if is_aligned { libc::memalign(alignment, size.max(1)) } else { libc::malloc(size.max(1)) } }
}

/// The operator of a C++ runtime, which is loaded if need be. Zero if there is none.
extern "C" fn find_new(operator: &Operator) -> usize {
    let attempts =
        [(c"libstdc++.so.6", libc::RTLD_NOLOAD), (c"libc++.so.1", libc::RTLD_NOLOAD), (c"libstdc++.so.6", 0)];
    let found = attempts.into_iter().find_map(|(name, flag)| {
        // SAFETY: the name ends with a NUL. The handle is kept, since the runtime is about to be called.
        let runtime = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flag) };
        if runtime.is_null() { None } else { loader::symbol(runtime, operator.entry.name) }
    });
    found.unwrap_or(0)
}

unsafe extern "C" fn substitute_delete(block: *mut libc::c_void) {
    // SAFETY: the block came from `try_new` or a C++ runtime, and so from malloc.
    unsafe { libc::free(block) }
}
