//! Where the summary and messages go: the `log` file, or the stderr that the first process began with. They never go to
//! another file that has come to be descriptor 2, since that is the program's own data, or output that its parent
//! captures.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::Write;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use heapprof_format::summary::LINE_PREFIX;
use spin::mutex::SpinMutex;

use super::publish::{c_path, in_folders};
use crate::base::exclusive;
use crate::process::{Process, tree};
use crate::settings::{self, Settings};
use crate::sys::{Fd, signals};

/// How long a full pipe may hold up the program.
const PATIENCE_MILLISECONDS: usize = 2000;

/// One process's log. It holds no descriptor while the program runs, since a program may count them, or close them all.
pub struct Log {
    /// This is `None` for stderr.
    path: Option<CString>,
    /// A copy of stderr, or -1 until exit has begun.
    kept_stderr: AtomicI32,
    /// Text for stderr that waits for the program's last output.
    held: SpinMutex<Option<Vec<u8>>>,
    /// Lines that wait for the process to reach `children_min`, or `None` once nothing has to wait.
    remarks: SpinMutex<Option<Vec<String>>>,
}

impl Log {
    /// A log that needs neither the settings nor the private heap.
    pub const fn to_stderr() -> Self {
        Self { path: None, kept_stderr: AtomicI32::new(-1), held: SpinMutex::new(None), remarks: SpinMutex::new(None) }
    }

    pub fn new(settings: &Settings, process: Process) -> Self {
        let mut log = Self::to_stderr();
        log.path = settings.log.as_ref().map(|pattern| tree::resolve(&with_pid(pattern, process.pid))).map(c_path);
        log.remarks = SpinMutex::new((process.minimum_peak(settings) > 0).then(Vec::new));
        log
    }

    /// Says a short line in a process that has no log of its own, because it is not profiled or could not start.
    pub fn say_without_session(line: std::fmt::Arguments) {
        let to_file = |settings| exclusive::run(|| Self::new(settings, Process::current()).say_briefly(line)).ok();
        if settings::get().filter(|settings| settings.log.is_some()).and_then(to_file).is_none() {
            Self::to_stderr().say_briefly(line);
        }
    }

    /// Copies stderr, because exit has begun and the program's handlers may close it. A copy that was held all along
    /// would keep a daemon's pipe open.
    pub fn keep_stderr(&self) {
        if self.kept_stderr.load(Relaxed) < 0
            && tree::is_first_stderr(libc::STDERR_FILENO)
            && let Ok(copy) = Fd::duplicate_high(libc::STDERR_FILENO)
        {
            self.kept_stderr.store(copy.into_number(), Relaxed);
        }
    }

    /// Closes that copy. A child that an exit handler forks may become a daemon.
    pub fn release_stderr(&self) {
        let kept = self.kept_stderr.swap(-1, Relaxed);
        if kept >= 0 && tree::is_first_stderr(kept) {
            drop(Fd::owning(kept as usize));
        }
    }

    /// Whether stdout has output in its buffer that is bound for the same file as our text, perhaps the rest of a line.
    pub fn would_precede_output() -> bool {
        unsafe extern "C" {
            static _IO_2_1_stdout_: libc::FILE;
            fn __fpending(stream: *const libc::FILE) -> usize;
        }
        // SAFETY: the stream is static, and the function only subtracts two of its pointers.
        unsafe { __fpending(&raw const _IO_2_1_stdout_) > 0 && tree::is_first_stderr(libc::STDOUT_FILENO) }
    }

    /// From now on, what exclusive tasks say to stderr is kept for [`Self::take_held`].
    pub fn hold(&self) {
        if let Some(mut held) = self.held.try_lock() {
            *held = Some(Vec::new());
        }
    }

    /// Returns the text that was held, and stops holding. The text is never freed, so that it may outlive its task.
    pub fn take_held(&self) -> &'static [u8] {
        self.held.try_lock().and_then(|mut held| held.take()).map_or(&[], |text| text.leak())
    }

    pub fn say_held(&self, text: &[u8]) {
        let _blocked = signals::Blocked::all();
        self.write_to_stderr(text);
    }

    pub fn say(&self, line: &str) {
        self.say_lines(&[line]);
    }

    pub fn remark(&self, line: &str) {
        self.remark_lines(&[line]);
    }

    /// Says lines that matter only if the process is going to be reported, once it is known that it will be.
    pub fn remark_lines(&self, lines: &[impl AsRef<str>]) {
        match self.remarks.try_lock().as_deref_mut() {
            Some(Some(waiting)) => waiting.extend(lines.iter().map(|line| line.as_ref().into())),
            _ => self.say_lines(lines),
        }
    }

    /// Says the remarks that have waited, and lets later ones through.
    pub fn release_remarks(&self) {
        let waiting = self.remarks.try_lock().and_then(|mut remarks| remarks.take());
        self.say_lines(&waiting.unwrap_or_default());
    }

    /// Writes the lines together, so that those of several processes do not mix.
    pub fn say_lines(&self, lines: &[impl AsRef<str>]) {
        let text: String = lines.iter().flat_map(|line| [LINE_PREFIX, line.as_ref(), "\n"]).collect();
        if !text.is_empty() {
            self.write(text.as_bytes());
        }
    }

    /// Says a short line. This needs no private heap, so it also works outside an exclusive task.
    pub fn say_briefly(&self, line: std::fmt::Arguments) {
        let _blocked = signals::Blocked::all();
        let mut buffer = [0; 256];
        let mut rest = &mut buffer[..255];
        _ = write!(rest, "{LINE_PREFIX}{line}");
        let length = 255 - rest.len();
        buffer[length] = b'\n';
        self.write(&buffer[..=length]);
    }

    fn write(&self, text: &[u8]) {
        let Some(path) = &self.path else { return self.write_to_stderr(text) };
        let open = || Fd::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NONBLOCK, 0o666);
        let file = if exclusive::is_running() { in_folders(path, open) } else { open() };
        if let Err(error) = file.and_then(|file| file.write_all(text)) {
            if exclusive::is_running() {
                let path = tree::shorten(path.to_bytes());
                self.write_to_stderr(format!("{LINE_PREFIX}Cannot write {path}: {error}\n").as_bytes());
            }
            self.write_to_stderr(text);
        }
    }

    fn write_to_stderr(&self, text: &[u8]) {
        if exclusive::is_running()
            && let Some(Some(held)) = self.held.try_lock().as_deref_mut()
        {
            return held.extend(text);
        }
        let mut candidates = [libc::STDERR_FILENO, self.kept_stderr.load(Relaxed)].into_iter();
        let Some(descriptor) = candidates.find(|&descriptor| tree::is_first_stderr(descriptor)) else { return };
        _ = Fd::borrowing(descriptor, |stderr| stderr.write_patiently(text, PATIENCE_MILLISECONDS));
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.release_stderr();
    }
}

/// `pattern`, with the pid in place of each `%p`.
fn with_pid(pattern: &[u8], pid: u32) -> Vec<u8> {
    let (mut path, mut rest) = (Vec::new(), pattern);
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%p") {
        path.extend([&rest[..at], pid.to_string().as_bytes()].concat());
        rest = &rest[at + 2..];
    }
    path.extend(rest);
    path
}
