//! `persist`: the `.live` file that holds the table, from its creation to its removal.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use heapprof_format::file_name;
use heapprof_format::table::layout::{Field, HEADER_BYTES, WORD};

use super::family;
use crate::report::log;
use crate::report::publish::{Existing, publish};
use crate::settings::Settings;
use crate::sys::{self, Errno};
use crate::tables::backing::Backing;
use crate::tables::shared;
use crate::thread::Guard;

/// Null, or a string that is never freed.
static PATH: AtomicPtr<libc::c_char> = AtomicPtr::new(std::ptr::null_mut());
/// The file was removed for an `exec` that may yet fail.
static IS_WITHDRAWN: AtomicBool = AtomicBool::new(false);

pub fn path() -> Option<&'static CStr> {
    let path = PATH.load(Relaxed);
    // SAFETY: see `PATH`.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}

/// Puts the empty table in a new file. If that fails, says so and returns false.
pub fn create(settings: &Settings, guard: &Guard) -> bool {
    let prefix = family::resolve(&settings.prefix);
    let attempt = |sequence| {
        let name = [&prefix, file_name::live_suffix(family::pid(), sequence).as_bytes()].concat();
        let path = CString::new(name).unwrap_or_default();
        let published = publish_empty(&path);
        (published != Err(Errno(libc::EEXIST))).then_some((path, published))
    };
    let Some((path, published)) = (0..u32::MAX).find_map(attempt) else { return false };
    fill(Box::leak(path.into_boxed_c_str()), published, |backing| shared::share(backing, guard));
    self::path().is_some()
}

fn publish_empty(path: &CStr) -> sys::Result<()> {
    let mut header = [0; HEADER_BYTES];
    for (field, value) in shared::empty_header().into_iter().chain([(Field::Pid, family::pid().into())]) {
        header[field.byte_offset() as usize..][..WORD].copy_from_slice(&value.to_le_bytes());
    }
    publish(path, &header, 0o600, Existing::Keep)
}

/// Has `take` put the table in the file that was just published, and makes that the live file.
fn fill(path: &'static CStr, published: sys::Result<()>, take: impl FnOnce(Backing) -> sys::Result<()>) {
    let filled = published.and_then(|()| Backing::at(path).and_then(take).inspect_err(|_| _ = sys::unlink(path)));
    PATH.store(filled.map_or(std::ptr::null_mut(), |()| path.as_ptr().cast_mut()), Relaxed);
    if let Err(error) = filled {
        let path = family::shorten(path.to_bytes());
        log::say(&format!("Cannot write {path}: {error}; this profile will not outlive a crash"));
    }
}

pub fn remove() {
    if let Some(path) = path() {
        _ = sys::unlink(path);
    }
}

/// Removes the file ahead of an `exec`, since the next program may know nothing of it.
pub fn withdraw() {
    if path().is_some_and(|path| sys::unlink(path).is_ok()) {
        IS_WITHDRAWN.store(true, Relaxed);
    }
}

/// Undoes [`withdraw`]. A file that has lost its last name cannot get another, so the table moves to a new one.
pub fn put_back() {
    if let Some(path) = path().filter(|_| IS_WITHDRAWN.swap(false, Relaxed)) {
        fill(path, publish_empty(path), |backing| shared::move_to(backing, &Guard::enter()));
    }
}

/// The file is the parent's.
pub fn reset_in_child() {
    IS_WITHDRAWN.store(false, Relaxed);
    PATH.store(std::ptr::null_mut(), Relaxed);
}
