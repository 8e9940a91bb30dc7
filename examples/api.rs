//! Profiles one phase of a Rust program through the C API. docs/api.md shows how to build and run it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;

#[link(name = "heapprof")]
unsafe extern "C" {
    fn heapprof_dump(path: *const c_char) -> c_int;
    safe fn heapprof_set_active(active: c_int) -> c_int;
    fn heapprof_stats_print(write: unsafe extern "C" fn(*mut c_void, *const c_char), opaque: *mut c_void);
}

/// A `const char *` that the library reads before `main`.
#[unsafe(export_name = "heapprof_conf")]
#[used]
static CONF: &u8 = &b"prof_active:false,lg_prof_sample:0,prof_final:false,prof_leak:false\0"[0];

fn dump(path: &CStr) -> io::Result<()> {
    // SAFETY: the path ends with a NUL.
    match unsafe { heapprof_dump(path.as_ptr()) } {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

fn statistics() -> String {
    unsafe extern "C" fn append(all: *mut c_void, text: *const c_char) {
        // SAFETY: the first pointer is the one given below, and the second is a string.
        unsafe { (*all.cast::<String>()).push_str(&CStr::from_ptr(text).to_string_lossy()) }
    }
    let mut all = String::new();
    // SAFETY: the string outlives the call.
    unsafe { heapprof_stats_print(append, (&raw mut all).cast()) };
    all
}

/// Rust's default allocator calls malloc, so vectors and boxes are recorded as they are.
#[inline(never)]
fn load_pages() -> [Vec<u8>; 80] {
    std::array::from_fn(|_| vec![1; 5000])
}

fn main() -> io::Result<()> {
    let warm_up = load_pages();
    heapprof_set_active(1);
    let pages = load_pages();
    heapprof_set_active(0);

    dump(c"pages.pb.gz")?;
    print!("{}", statistics());
    std::hint::black_box((warm_up, pages));
    Ok(())
}
