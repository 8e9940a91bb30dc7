//! What a check needs to know of glibc. It is looked up at the start, since that takes the loader's lock.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;

use spin::Once;

use crate::arch::PAGE;
use crate::unwind::loader;

pub struct Runtime {
    /// Code and data.
    pub libc: Range<usize>,
    pub own_module: Range<usize>,
    /// glibc's own `malloc_usable_size`.
    pub usable_size: unsafe extern "C" fn(usize) -> usize,
    /// Nothing before glibc 2.34, where whole stacks then count as roots.
    pub threads: Option<ThreadLists>,
}

/// glibc's lists of thread descriptors, whose layout it publishes for debuggers.
pub struct ThreadLists {
    /// The head of the list of threads on stacks that glibc made.
    pub on_own_stacks: usize,
    /// The same for the main thread, and those on stacks that the program gave.
    pub on_given_stacks: usize,
    /// The same for threads that are gone, and whose stacks are kept for new ones.
    pub cached: usize,
    /// Where a descriptor has its place in a list.
    pub link_offset: usize,
    pub id_offset: usize,
    pub descriptor_bytes: usize,
    /// The static TLS, which lies below the descriptor.
    pub storage_bytes: usize,
}

static RUNTIME: Once<Runtime> = Once::new();

#[inline(always)]
pub fn get() -> Option<&'static Runtime> {
    RUNTIME.get()
}

pub fn prepare() {
    unsafe extern "C" fn no_room(_: usize) -> usize {
        0
    }
    let libc = module_around(symbol(c"gnu_get_libc_version").unwrap_or(0));
    let usable_size = loader::symbol(libc::RTLD_NEXT, c"malloc_usable_size").filter(|found| libc.contains(found));
    // SAFETY: this is the function's type.
    let usable_size = usable_size.map_or(no_room as _, |address| unsafe {
        std::mem::transmute::<usize, unsafe extern "C" fn(usize) -> usize>(address)
    });
    let own_module = module_around(prepare as *const () as usize);
    RUNTIME.call_once(|| Runtime { libc, own_module, usable_size, threads: thread_lists() });
}

fn symbol(name: &CStr) -> Option<usize> {
    loader::symbol(libc::RTLD_DEFAULT, name)
}

fn module_around(address: usize) -> Range<usize> {
    let mut found = 0..0;
    loader::each_module(|image, _| {
        let segments = image.of_type(libc::PT_LOAD);
        let start = segments.clone().map(|segment| image.pages(segment).start).min().unwrap_or(0);
        let end = segments.map(|segment| image.range(segment).start + segment.p_memsz as usize).max().unwrap_or(0);
        if (start..end).contains(&address) {
            found = start..end.next_multiple_of(PAGE);
        }
    });
    found
}

fn thread_lists() -> Option<ThreadLists> {
    // SAFETY: a field is described by three numbers: its bits, its count and its offset.
    let offset = |name| symbol(name).map(|field| unsafe { *(field as *const [u32; 3]) }[2] as usize);
    let (loader_state, descriptor_bytes) = (symbol(c"_rtld_global")?, crate::unwind::stack::descriptor_bytes()?);
    let (mut static_bytes, mut alignment) = (0, 0);
    type Measure = unsafe extern "C" fn(&mut usize, &mut usize);
    // SAFETY: this is the function's type.
    unsafe {
        std::mem::transmute::<usize, Measure>(symbol(c"_dl_get_tls_static_info")?)(&mut static_bytes, &mut alignment)
    };
    let on_given_stacks = loader_state + offset(c"_thread_db_rtld_global__dl_stack_user")?;
    Some(ThreadLists {
        on_own_stacks: loader_state + offset(c"_thread_db_rtld_global__dl_stack_used")?,
        on_given_stacks,
        // This one is not published. Each descriptor that is found through it is checked.
        cached: on_given_stacks + size_of::<[usize; 2]>(),
        link_offset: offset(c"_thread_db_pthread_list")?,
        id_offset: offset(c"_thread_db_pthread_tid")?,
        descriptor_bytes,
        storage_bytes: static_bytes.checked_sub(descriptor_bytes)?,
    })
}
