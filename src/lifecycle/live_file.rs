//! `persist`: the `.live` file that holds the table, from its creation to its removal.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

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

pub fn path() -> Option<&'static CStr> {
    let path = PATH.load(Relaxed);
    // SAFETY: see `PATH`.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}

/// Puts the empty table in a new file. If that fails, says so and returns false.
pub fn create(settings: &Settings, guard: &Guard) -> bool {
    let mut header = [0; HEADER_BYTES];
    for (field, value) in shared::empty_header().into_iter().chain([(Field::Pid, family::pid().into())]) {
        header[field.byte_offset() as usize..][..WORD].copy_from_slice(&value.to_le_bytes());
    }
    let prefix = family::resolve(&settings.prefix);
    let attempt = |sequence| {
        let name = [&prefix, file_name::live_suffix(family::pid(), sequence).as_bytes()].concat();
        let path = CString::new(name).unwrap_or_default();
        let published = publish(&path, &header, 0o600, Existing::Keep);
        (published != Err(Errno(libc::EEXIST))).then_some((path, published))
    };
    let Some((path, published)) = (0..u32::MAX).find_map(attempt) else { return false };
    let path: &'static CStr = Box::leak(path.into_boxed_c_str());
    let share =
        |()| Backing::at(path).and_then(|backing| shared::share(backing, guard)).inspect_err(|_| _ = sys::unlink(path));
    match published.and_then(share) {
        Ok(()) => PATH.store(path.as_ptr().cast_mut(), Relaxed),
        Err(error) => log::say(&format!(
            "Cannot write {}: {error}; this profile will not outlive a crash",
            family::shorten(path.to_bytes())
        )),
    }
    self::path().is_some()
}

pub fn remove() {
    if let Some(path) = path() {
        _ = sys::unlink(path);
    }
}

/// The file is the parent's.
pub fn reset_in_child() {
    PATH.store(std::ptr::null_mut(), Relaxed);
}
