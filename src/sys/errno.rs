//! Error numbers: as our own results, and as the program's `errno`.

use std::ffi::CStr;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T> = std::result::Result<T, Errno>;

impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        unsafe extern "C" {
            /// Unlike `strerror`, this takes no lock and loads no catalogue.
            safe fn strerrordesc_np(number: i32) -> *const libc::c_char;
        }
        let text = strerrordesc_np(self.0);
        if text.is_null() {
            return write!(out, "error {}", self.0);
        }
        // SAFETY: libc returned one of its static strings.
        out.write_str(unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("unknown error"))
    }
}

/// Runs `job`, which calls libc, and puts errno back as it was.
pub fn keeping_errno<T>(job: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = job();
    set_errno(before);
    result
}

pub fn errno() -> Errno {
    // SAFETY: the pointer is to this thread's errno.
    Errno(unsafe { libc::__errno_location().read() })
}

pub fn set_errno(Errno(number): Errno) {
    // SAFETY: the pointer is to this thread's errno.
    unsafe { libc::__errno_location().write(number) };
}
