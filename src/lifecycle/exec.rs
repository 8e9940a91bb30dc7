//! Giving up the profile when `exec` replaces the program, and taking it back when `exec` fails.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_format::table::layout::{Field, State};

use super::{environment, exit, latecomers, live_file};
use crate::tables::shared;
use crate::{errand, sys, thread};

/// Several threads may try at once, and a library that follows us may turn one call into another.
static UNDER_WAY: AtomicU32 = AtomicU32::new(0);

/// The file that an `exec` names, in the caller's own strings.
#[derive(Clone, Copy)]
pub enum Program {
    /// A path from the folder with this descriptor, or with an empty path the descriptor's own file.
    At(c_int, *const c_char),
    OnPath(*const c_char),
}

/// Runs `exec`, which returns only if it fails.
///
/// # Safety
/// A name that is to be looked for on PATH must be null or a string.
pub unsafe fn around(program: Program, exec: impl FnOnce() -> c_int) -> c_int {
    // A `vfork` child shares its parent's memory, and so must leave it as it is.
    if !exit::has_own_profile() {
        return exec();
    }
    latecomers::wait();
    if UNDER_WAY.fetch_add(1, Relaxed) == 0 {
        before_exec();
    }
    // The file could not be put back from a signal handler that interrupted a slow path. Its state must do then.
    if live_file::path().is_some() && !thread::current().is_guarded() {
        // SAFETY: as the caller promises.
        _ = errand::run(|| unsafe { program.may_run() }.then(live_file::withdraw));
    }
    let status = exec();
    if UNDER_WAY.fetch_sub(1, Relaxed) == 1 {
        sys::keeping_errno(exec_failed);
    }
    status
}

/// Runs outside an errand, perhaps in a signal handler, and only in the process that the profile belongs to.
fn before_exec() {
    change_state(State::Running, State::Replaced);
}

/// Undoes [`before_exec`], under the same conditions.
fn exec_failed() {
    change_state(State::Replaced, State::Running);
    if live_file::path().is_some() {
        _ = errand::run(|| (UNDER_WAY.load(Relaxed) == 0).then(live_file::put_back));
    }
}

fn change_state(from: State, to: State) {
    _ = shared::header(Field::State).compare_exchange(from as u64, to as u64, Relaxed, Relaxed);
}

impl Program {
    pub fn at(path: *const c_char) -> Self {
        Self::At(libc::AT_FDCWD, path)
    }

    /// False for most of the calls that are going to fail, as in a search of PATH. Those need no work on the file.
    unsafe fn may_run(self) -> bool {
        let name = match self {
            Self::At(folder, path) => return is_executable(folder, path),
            Self::OnPath(name) if name.is_null() => return false,
            // SAFETY: as the caller of `around` promises.
            Self::OnPath(name) => unsafe { CStr::from_ptr(name) }.to_bytes(),
        };
        let folders =
            if name.contains(&b'/') { b"" } else { environment::variable("PATH").unwrap_or(b"/bin:/usr/bin") };
        folders.split(|&byte| byte == b':').any(|folder| {
            let path = if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() };
            CString::new(path).is_ok_and(|path| is_executable(libc::AT_FDCWD, path.as_ptr()))
        })
    }
}

fn is_executable(folder: c_int, path: *const c_char) -> bool {
    let status = sys::status_at(folder, path, libc::AT_EMPTY_PATH);
    status.is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG && status.st_mode & 0o111 != 0)
}

pub fn reset_in_child() {
    UNDER_WAY.store(0, Relaxed);
}
