//! `daemon`. In libc's version the parent leaves through an inner `_exit`, which would lose the profile of the
//! program's start-up.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::declare::{Bind, function, hooks};
use super::{exit, preload};
use crate::loader::{link_map, next};
use crate::sys::{self, Errno, Fd};

hooks! {
    pub static HOOKS: [dyn Bind];
    daemon => function!(unsafe extern "C" fn(c_int, c_int) -> c_int, jumping_stub!(daemon));
}

/// This is set if some other library than libc has a function of this name, which then does the work.
static IS_NEXT_FOREIGN: AtomicBool = AtomicBool::new(false);

/// Notes whether the next `daemon` is libc's. It must be called after the hook is bound, and takes the loader's lock.
pub fn check_next() {
    let libc_code = next::address_of(c"gnu_get_libc_version").map_or(0..0, link_map::code_around);
    IS_NEXT_FOREIGN.store(!libc_code.contains(&daemon::HOOK.address()), Relaxed);
}

unsafe extern "C" fn daemon(keeps_directory: c_int, keeps_streams: c_int) -> c_int {
    preload::start_if_needed();
    // SAFETY: the caller's contract is daemon's, and the other calls are those that daemon(3) describes.
    unsafe {
        if let Some(foreign) = daemon::HOOK.get().filter(|_| IS_NEXT_FOREIGN.load(Relaxed)) {
            return foreign(keeps_directory, keeps_streams);
        }
        match libc::fork() {
            1.. => exit::report_and_exit(0),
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
    // SAFETY: the path is a string, and the program has asked for these three to be replaced.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        if null < 0 {
            return -1;
        }
        let is_device =
            |it: libc::stat| it.st_mode & libc::S_IFMT == libc::S_IFCHR && it.st_rdev == libc::makedev(1, 3);
        if !Fd::borrowing(null, Fd::status).is_ok_and(is_device) {
            libc::close(null);
            sys::set_errno(Errno(libc::ENODEV));
            return -1;
        }
        (0..=libc::STDERR_FILENO).for_each(|stream| _ = libc::dup2(null, stream));
        if null > libc::STDERR_FILENO {
            libc::close(null);
        }
    }
    0
}
