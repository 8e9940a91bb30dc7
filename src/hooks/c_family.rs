//! malloc and the rest of the C allocator.

#![allow(unsafe_code)]

use super::entry::{Entry, Shape, Size::*};
use super::intercept::{self, intercept};
use crate::arch::{Caller, checking_stub, counting_stub, dispatching_stub, slow_stub};

/// Defines a module with the function's entry, its slow stub, and the exported stub that `$fast` makes.
macro_rules! hook {
    ($module:ident, $name:literal, $shape:expr, $slow:path, $fast:ident!($export:literal $($options:tt)*)) => {
        pub mod $module {
            use super::*;
            pub static ENTRY: Entry = Entry::new($name, $shape, slow);
            slow_stub!(slow, ENTRY, $slow, wiping);
            $fast!(exported as $export, ENTRY $($options)*);
        }
    };
}

const MALLOC: Shape = Shape::Allocate { size: Argument(0) };
const FREE: Shape = Shape::Release { block: 0 };
const ALIGNED: Shape = Shape::Allocate { size: Argument(1) };

hook!(malloc, c"malloc", MALLOC, slow_malloc, counting_stub!("malloc", slow, size = argument 0));
hook!(free, c"free", FREE, slow_free, checking_stub!("free", slow));
hook!(
    calloc,
    c"calloc",
    Shape::Allocate { size: Product(0, 1) },
    intercept::any,
    counting_stub!("calloc", slow, size = product)
);
hook!(
    realloc,
    c"realloc",
    Shape::Reallocate { block: 0, size: Argument(1) },
    intercept::any,
    counting_stub!("realloc", slow, size = argument 1, freeing)
);
hook!(
    posix_memalign,
    c"posix_memalign",
    Shape::AllocateInto { pointer: 0, size: Argument(2) },
    intercept::any,
    counting_stub!("posix_memalign", slow, size = argument 2)
);
hook!(
    aligned_alloc,
    c"aligned_alloc",
    ALIGNED,
    intercept::any,
    counting_stub!("aligned_alloc", slow, size = argument 1)
);
hook!(memalign, c"memalign", ALIGNED, intercept::any, counting_stub!("memalign", slow, size = argument 1));
hook!(valloc, c"valloc", MALLOC, intercept::any, counting_stub!("valloc", slow, size = argument 0));
hook!(pvalloc, c"pvalloc", MALLOC, intercept::any, counting_stub!("pvalloc", slow, size = argument 0));
hook!(
    reallocarray,
    c"reallocarray",
    Shape::Reallocate { block: 0, size: Product(1, 2) },
    intercept::any,
    dispatching_stub!("reallocarray")
);

pub static ENTRIES: [&Entry; 10] = [
    &malloc::ENTRY,
    &free::ENTRY,
    &calloc::ENTRY,
    &realloc::ENTRY,
    &posix_memalign::ENTRY,
    &aligned_alloc::ENTRY,
    &memalign::ENTRY,
    &valloc::ENTRY,
    &pvalloc::ENTRY,
    &reallocarray::ENTRY,
];

/// [`intercept::any`], compiled for malloc alone: when everything is recorded, this is the hot path.
unsafe extern "C-unwind" fn slow_malloc(
    size: usize,
    _: usize,
    _: usize,
    _: usize,
    _: &Entry,
    sp: usize,
    bp: f64,
) -> usize {
    // SAFETY: the stub passes malloc's argument and its caller's registers.
    unsafe { intercept(&malloc::ENTRY, MALLOC, [size, 0, 0, 0], Caller::from_stub(sp, bp)) }
}

unsafe extern "C-unwind" fn slow_free(block: usize) {
    // SAFETY: the stub passes free's argument. A release has no use for its caller.
    unsafe { intercept(&free::ENTRY, FREE, [block, 0, 0, 0], Caller { sp: 0, bp: 0 }) };
}
