//! Where the summary and messages go: the `log` file, or the stderr that the first process began with. Never any other
//! file that has come to be descriptor 2, since that is the program's own data, or output that its parent is capturing.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::Write;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use heapprof_format::summary::LINE_PREFIX;
use spin::mutex::SpinMutex;

use super::publish::in_folders;
use crate::errand;
use crate::lifecycle::family;
use crate::settings::Settings;
use crate::sys::{Fd, signals};

/// How long a full pipe may hold up the program.
const PATIENCE_MILLISECONDS: usize = 2000;

/// Null, or the log's path, which is never freed.
static PATH: AtomicPtr<libc::c_char> = AtomicPtr::new(std::ptr::null_mut());
static KEPT_STDERR: AtomicI32 = AtomicI32::new(-1);
/// Text for stderr that waits for the program's last output.
static HELD: SpinMutex<Option<Vec<u8>>> = SpinMutex::new(None);

unsafe extern "C" {
    static _IO_2_1_stdout_: libc::FILE;
    fn __fpending(stream: *const libc::FILE) -> usize;
}

/// Settles this process's log. No descriptor is held: a program may count them, or close them all.
pub fn open(settings: &Settings) {
    let Some(pattern) = &settings.log else { return };
    let (mut path, mut rest) = (Vec::new(), &pattern[..]);
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%p") {
        path.extend([&rest[..at], family::pid().to_string().as_bytes()].concat());
        rest = &rest[at + 2..];
    }
    path.extend(rest);
    PATH.store(CString::new(family::resolve(&path)).unwrap_or_default().into_raw(), Relaxed);
}

/// Copies stderr, because exit has begun. A copy that was held all along would keep a daemon's pipe open.
pub fn keep_stderr() {
    if KEPT_STDERR.load(Relaxed) < 0
        && family::is_first_stderr(libc::STDERR_FILENO)
        && let Ok(copy) = Fd::duplicate_high(libc::STDERR_FILENO)
    {
        KEPT_STDERR.store(copy.into_number(), Relaxed);
    }
}

/// Whether stdout has output in its buffer that is bound for the same file as our text, perhaps the rest of a line.
pub fn would_precede_output() -> bool {
    // SAFETY: the stream is static, and the function only subtracts two of its pointers.
    unsafe { __fpending(&raw const _IO_2_1_stdout_) > 0 && family::is_first_stderr(libc::STDOUT_FILENO) }
}

/// From now on errands' text for stderr is kept for [`take_held`].
pub fn hold() {
    if let Some(mut held) = HELD.try_lock() {
        *held = Some(Vec::new());
    }
}

/// The text is never freed, so that it may outlive its errand.
pub fn take_held() -> &'static [u8] {
    HELD.try_lock().and_then(|mut held| held.take()).map_or(&[], |text| text.leak())
}

pub fn say_held(text: &[u8]) {
    let _blocked = signals::Blocked::all();
    write_to_stderr(text);
}

/// A child that an exit handler forks may become a daemon, so it lets go of the copy.
pub fn reset_in_child() {
    take_held();
    let kept = KEPT_STDERR.swap(-1, Relaxed);
    if kept >= 0 && family::is_first_stderr(kept) {
        drop(Fd::owning(kept as usize));
    }
}

pub fn say(line: &str) {
    say_lines(&[line]);
}

/// The lines go out together, so that those of several processes do not mix.
pub fn say_lines(lines: &[impl AsRef<str>]) {
    let text: String = lines.iter().flat_map(|line| [LINE_PREFIX, line.as_ref(), "\n"]).collect();
    if !text.is_empty() {
        write(text.as_bytes());
    }
}

/// Says a short line, without the private heap and from outside an errand.
pub fn say_briefly(line: std::fmt::Arguments) {
    let _blocked = signals::Blocked::all();
    let mut buffer = [0; 256];
    let mut rest = &mut buffer[..255];
    _ = write!(rest, "{LINE_PREFIX}{line}");
    let length = 255 - rest.len();
    buffer[length] = b'\n';
    write(&buffer[..=length]);
}

fn write(text: &[u8]) {
    let path = PATH.load(Relaxed);
    if path.is_null() {
        return write_to_stderr(text);
    }
    // SAFETY: see `PATH`.
    let path = unsafe { CStr::from_ptr(path) };
    let open = || Fd::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NONBLOCK, 0o666);
    let file = if errand::is_running() { in_folders(path, open) } else { open() };
    if let Err(error) = file.and_then(|file| file.write_all(text)) {
        if errand::is_running() {
            write_to_stderr(
                format!("{LINE_PREFIX}Cannot write {}: {error}\n", family::shorten(path.to_bytes())).as_bytes(),
            );
        }
        write_to_stderr(text);
    }
}

fn write_to_stderr(text: &[u8]) {
    if errand::is_running()
        && let Some(Some(held)) = HELD.try_lock().as_deref_mut()
    {
        return held.extend(text);
    }
    let mut candidates = [libc::STDERR_FILENO, KEPT_STDERR.load(Relaxed)].into_iter();
    let Some(descriptor) = candidates.find(|&descriptor| family::is_first_stderr(descriptor)) else { return };
    _ = Fd::borrowing(descriptor, |stderr| stderr.write_patiently(text, PATIENCE_MILLISECONDS));
}
