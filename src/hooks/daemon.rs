//! `daemon`. The parent leaves libc's through an inner `_exit`, which would lose the profile of the program's start-up.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{ending, next};
use crate::lifecycle;
use crate::sys::Fd;
use crate::unwind::loader;

type Daemon = unsafe extern "C" fn(c_int, c_int) -> c_int;

/// Zero unless some other library than libc has a function of this name, which then does the work.
static FOREIGN: AtomicUsize = AtomicUsize::new(0);

crate::arch::stub!(exported as "daemon", "jmp {hook}"; hook = sym daemon);

/// Takes the loader's lock.
pub fn resolve() {
    let libc_code = next::function(c"gnu_get_libc_version").map_or(0..0, loader::code_around);
    FOREIGN.store(next::function(c"daemon").filter(|function| !libc_code.contains(function)).unwrap_or(0), Relaxed);
}

unsafe extern "C" fn daemon(keeps_directory: c_int, keeps_streams: c_int) -> c_int {
    lifecycle::start_if_needed();
    // SAFETY: `resolve` stored a function of this type, or nothing. The other calls are those that daemon(3) describes.
    unsafe {
        if let Some(foreign) = std::mem::transmute::<usize, Option<Daemon>>(FOREIGN.load(Relaxed)) {
            return foreign(keeps_directory, keeps_streams);
        }
        match libc::fork() {
            1.. => ending::_exit(0),
            0 if libc::setsid() >= 0 => {}
            _ => return -1,
        }
        if keeps_directory == 0 {
            libc::chdir(c"/".as_ptr());
        }
    }
    if keeps_streams == 0 { silence_streams() } else { 0 }
}

fn silence_streams() -> c_int {
    // SAFETY: the path is a string, errno is this thread's, and the program has asked for these three to be replaced.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        if null < 0 {
            return -1;
        }
        let is_device =
            |it: libc::stat| it.st_mode & libc::S_IFMT == libc::S_IFCHR && it.st_rdev == libc::makedev(1, 3);
        if !Fd::borrowing(null, Fd::status).is_ok_and(is_device) {
            libc::close(null);
            libc::__errno_location().write(libc::ENODEV);
            return -1;
        }
        (0..=libc::STDERR_FILENO).for_each(|stream| _ = libc::dup2(null, stream));
        if null > libc::STDERR_FILENO {
            libc::close(null);
        }
    }
    0
}
