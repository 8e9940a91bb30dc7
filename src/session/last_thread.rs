//! Ending a process whose last own thread went without libc's knowledge: by a raw `exit` call, or killed by seccomp.

use heapprof_format::procfs::Stat;

use crate::process::Process;
use crate::sys::{self, Errno, Fd, procfs};

/// How long the dump thread may sleep between two looks.
pub const LOOK_NANOSECONDS: u64 = 1_000_000_000;

/// Ends the process if only the dump thread, which calls this, is left. It opens nothing while the program lives,
/// because the program may count on getting the lowest descriptor.
pub fn end_process_if_alone(process: Process) {
    if sys::read_link(c"/proc/self/exe", &mut [0]) != Err(Errno(libc::ENOENT)) || procfs::thread_count() != Some(2) {
        return;
    }
    let Some(status) = main_threads_status() else { return };
    let (signal, code) = (libc::WTERMSIG(status) as usize, libc::WEXITSTATUS(status) as usize);
    // SAFETY: neither call takes a pointer.
    unsafe {
        if signal != 0 {
            _ = sys::call(libc::SYS_kill, [process.pid as usize, signal]);
        }
        _ = sys::call(libc::SYS_exit_group, [if signal == 0 { code } else { 128 + signal }]);
    }
}

/// The status as `wait` would give it. Returns `None` unless that thread has ended.
fn main_threads_status() -> Option<i32> {
    let mut text = [0; 2048];
    let length = Fd::open(c"/proc/self/stat", libc::O_RDONLY, 0).ok()?.read(&mut text).ok()?;
    Stat::parse(&text[..length]).filter(|stat| stat.state() == Some(b'Z'))?.exit_code()
}
