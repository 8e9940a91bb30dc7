//! Finding the next allocator: glibc's, or the one that the program links.

use std::ffi::CStr;
use std::ops::Range;

use spin::Once;

use super::intercept::{self, Counting};
use super::{c_family, daemon, ending, exec, memory_lock, operators, raw_calls};
use crate::unwind::loader;
use crate::{cpu, stats};

/// A function of each allocator whose C functions are known never to call one another through the PLT:
/// glibc, jemalloc, tcmalloc and mimalloc.
const FAMILIAR: [&CStr; 4] = [c"gnu_get_libc_version", c"mallctl", c"tc_malloc", c"mi_malloc"];

/// The module that has the next malloc.
pub struct Allocator {
    code: Range<usize>,
    pub is_familiar: bool,
}

static ALLOCATOR: Once<Allocator> = Once::new();

impl Allocator {
    pub fn owns(&self, function: usize) -> bool {
        self.code.contains(&function)
    }
}

/// Nothing until every entry has its next function.
pub fn allocator() -> Option<&'static Allocator> {
    ALLOCATOR.get()
}

pub fn is_known() -> bool {
    allocator().is_some()
}

/// The function that a call to `name` would have reached without us. Takes the loader's lock.
pub fn function(name: &CStr) -> Option<usize> {
    let own_code = loader::code_around(function as *const () as usize);
    // Nothing follows us if we were loaded after libc. Then only the program's explicit calls come here.
    let earlier = || loader::symbol(libc::RTLD_DEFAULT, name).filter(|function| !own_code.contains(function));
    loader::symbol(libc::RTLD_NEXT, name).or_else(earlier)
}

/// Takes the loader's lock. What the loader allocates meanwhile comes from the bootstrap arena.
pub fn resolve() {
    loader::prepare();
    for entry in c_family::ENTRIES {
        if let Some(function) = function(entry.name) {
            entry.set_next(function);
        }
    }
    let code = loader::code_around(c_family::malloc::ENTRY.next());
    let familiar = FAMILIAR.iter().position(|name| function(name).is_some_and(|function| code.contains(&function)));
    let allocator = ALLOCATOR.call_once(|| Allocator { code, is_familiar: familiar.is_some() });
    if !allocator.is_familiar {
        intercept::set_counting(Counting::InSlowPath);
    }
    // glibc's reallocarray ends in a call to realloc, and is counted there.
    let reallocarray = &c_family::reallocarray::ENTRY;
    if familiar == Some(0) || !allocator.owns(reallocarray.next()) {
        reallocarray.dispatch_to(reallocarray.next());
    }
    operators::resolve(allocator);
    ending::resolve();
    daemon::resolve();
    memory_lock::resolve();
    raw_calls::resolve();
    exec::resolve();
    cpu::hooks::resolve();
    stats::allocator::resolve(familiar.map(|index| FAMILIAR[index]));
}
