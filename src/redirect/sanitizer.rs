//! Standing aside for a sanitizer's shared runtime, whose allocator follows ours. Our first call comes in the middle of
//! its start-up, when the functions of libc that it replaces do not work yet.

use std::ffi::c_char;

use crate::hooks::next;
use crate::report::log;
use crate::unwind::loader;

/// Whether the next allocator is a sanitizer's. If so, this says that nothing will be profiled.
pub fn stands_aside() -> bool {
    let marker = loader::symbol(libc::RTLD_NEXT, c"__sanitizer_get_allocated_size");
    let is_next = marker.zip(next::allocator()).is_some_and(|(marker, allocator)| allocator.owns(marker));
    if is_next {
        log::say("No profile or leak summary: the program has a sanitizer's allocator; build it without -fsanitize");
    }
    is_next
}

/// AddressSanitizer ends a program in which any library comes before it, unless it is told otherwise.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
