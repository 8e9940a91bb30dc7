//! The functions of `csrc/heapprof.h`. All of them work in a process that is not profiled, and keep errno as their
//! standard namesakes do.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::arch::{Caller, slow_stub, stub};
use crate::hooks::entry::{Entry, Shape, Size::*};
use crate::hooks::intercept::{Route, intercept_from};
use crate::lifecycle::{self, Phase, exit};
use crate::sampler::policy;
use crate::{dumps, stats};

/// Starts the profile if need be, since a constructor that runs before ours may call the API.
fn is_profiled() -> bool {
    lifecycle::phase() == Phase::Recording && exit::has_own_profile()
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn heapprof_dump(path: *const c_char) -> c_int {
    if !is_profiled() {
        return libc::ENOTSUP;
    }
    // SAFETY: the header asks for a string, or null.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    dumps::on_request(path).err().map_or(0, |error| error.0)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn heapprof_set_active(active: c_int) -> c_int {
    (is_profiled() && policy::set_active(active != 0)).into()
}

/// `write` is the program's code, so it is called when our own work is done. It may allocate, or call the API.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn heapprof_stats_print(
    write: Option<unsafe extern "C-unwind" fn(*mut c_void, *const c_char)>,
    opaque: *mut c_void,
) {
    if let Some((text, write)) = stats::on_request(is_profiled(), write.is_some()).zip(write) {
        // SAFETY: the text ends with a NUL, and the rest is the caller's own.
        unsafe { write(opaque, text.as_ptr().cast()) }
    }
}

/// Defines an allocator function of the API. It forwards to the function that the program itself would call, which is
/// our hook unless the executable has an allocator of its own. So either `free` can release the block.
macro_rules! explicit {
    ($module:ident as $export:literal, $name:literal, $shape:expr) => {
        mod $module {
            use super::*;
            // SAFETY: an entry calls its function with the arguments of its shape, whatever the type says.
            const FUNCTION: crate::hooks::entry::Stub = unsafe { std::mem::transmute(libc::$module as *const ()) };
            pub static ENTRY: Entry = Entry::new($name, $shape, FUNCTION);
            slow_stub!(slow, ENTRY, intercept_explicit, wiping);
            stub!(exported as $export, "jmp {slow}"; slow = sym slow);
        }
    };
}

explicit!(malloc as "heapprof_malloc", c"malloc", Shape::Allocate { size: Argument(0) });
explicit!(calloc as "heapprof_calloc", c"calloc", Shape::Allocate { size: Product(0, 1) });
explicit!(realloc as "heapprof_realloc", c"realloc", Shape::Reallocate { block: 0, size: Argument(1) });
explicit!(
    posix_memalign as "heapprof_posix_memalign",
    c"posix_memalign",
    Shape::AllocateInto { pointer: 0, size: Argument(2) }
);
explicit!(free as "heapprof_free", c"free", Shape::Release { block: 0 });

/// What `slow_stub` jumps to.
unsafe extern "C-unwind" fn intercept_explicit(
    first: usize,
    second: usize,
    third: usize,
    _: usize,
    entry: &Entry,
    sp: usize,
    bp: f64,
) -> usize {
    // SAFETY: the stub passes the function's arguments and its caller's registers.
    unsafe { intercept_from(Route::Api, entry, entry.shape, [first, second, third, 0], Caller::from_stub(sp, bp)) }
}
