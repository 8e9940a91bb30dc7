//! The kernel, reached without libc: errno stays as it was, nothing is a cancellation point, and no other preloaded
//! library sees the call. Nothing here allocates unless it returns a vector.

#![allow(unsafe_code)]

mod file;
pub mod own_memory;
mod pages;
pub mod process;
pub mod sandbox;
pub mod signals;

use std::ffi::CStr;
use std::fmt;

pub use file::{Fd, Identity, exists, link, make_folder, read_link, rename, status_at, unlink};
pub use pages::{
    PageVec, Pages, Zeroable, is_known_unreadable, is_readable, map_anonymous, map_file, map_shared, map_shared_over,
    unmap,
};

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

/// Makes a system call, unless the program's sandbox would punish it.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call<const N: usize>(number: i64, arguments: [usize; N]) -> Result<usize> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    sandbox::permit(number, arguments)?;
    // SAFETY: the caller vouches for the arguments.
    match unsafe { crate::arch::syscall(number, arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        result => Ok(result as usize),
    }
}

/// Runs `job`, which calls libc, and puts errno back as it was.
pub fn keeping_errno<T>(job: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is to this thread's errno, which lives as long as the thread.
    unsafe {
        let errno = libc::__errno_location();
        let before = errno.read();
        let result = job();
        errno.write(before);
        result
    }
}
