//! Ending a process whose last own thread went without libc's knowledge: by a raw `exit` call, or killed by seccomp.

#![allow(unsafe_code)]

use crate::lifecycle::family;
use crate::sys::{self, Errno, Fd};

/// How long the helper thread may sleep between two looks.
pub const LOOK_NANOSECONDS: u64 = 1_000_000_000;

/// For the helper thread. It opens nothing while the program lives, which may count on getting the lowest descriptor.
pub fn end_process_if_alone() {
    // The folder has two links of its own, and one for each thread. A main thread that has ended still counts.
    let has_two_threads =
        || sys::status_at(libc::AT_FDCWD, c"/proc/self/task".as_ptr(), 0).is_ok_and(|it| it.st_nlink == 4);
    if sys::read_link(c"/proc/self/exe", &mut [0]) != Err(Errno(libc::ENOENT)) || !has_two_threads() {
        return;
    }
    let Some(status) = main_threads_status() else { return };
    let (signal, code) = (libc::WTERMSIG(status) as usize, libc::WEXITSTATUS(status) as usize);
    // SAFETY: neither call takes a pointer.
    unsafe {
        if signal != 0 {
            _ = sys::call(libc::SYS_kill, [family::pid() as usize, signal]);
        }
        _ = sys::call(libc::SYS_exit_group, [if signal == 0 { code } else { 128 + signal }]);
    }
}

/// As `wait` would give it. Nothing unless that thread has ended.
fn main_threads_status() -> Option<i32> {
    /// `exit_code` is the 52nd field, and the state the 3rd.
    const FIELDS_BETWEEN: usize = 48;
    let mut text = [0; 2048];
    let length = Fd::open(c"/proc/self/stat", libc::O_RDONLY, 0).ok()?.read(&mut text).ok()?;
    let after_name = text[..length].rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    fields.next().filter(|&state| state == "Z").and(fields.nth(FIELDS_BETWEEN))?.parse().ok()
}
