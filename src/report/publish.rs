//! Making a file appear whole, or not at all.

use std::ffi::{CStr, CString};

use crate::lifecycle::family;
use crate::sys::{self, Errno, Fd, process};

/// What to do if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// Fail with EEXIST.
    Keep,
    Replace,
}

/// Writes `bytes` as `path`, and makes any folders that are missing.
pub fn publish(path: &CStr, bytes: &[u8], mode: u32, existing: Existing) -> sys::Result<()> {
    // A file without a name leaves nothing behind, even if we are killed while writing it.
    if existing == Existing::Keep
        && let Ok(file) = in_folders(path, || Fd::open(&folder_of(path), libc::O_TMPFILE | libc::O_WRONLY, mode))
    {
        file.write_all(bytes)?;
        let handle = CString::new(format!("/proc/thread-self/fd/{}", file.number())).unwrap_or_default();
        if let settled @ (Ok(()) | Err(Errno(libc::EEXIST))) = sys::link(&handle, path) {
            return settled;
        }
    }
    through_temporary_name(path, bytes, mode, existing)
}

fn through_temporary_name(path: &CStr, bytes: &[u8], mode: u32, existing: Existing) -> sys::Result<()> {
    let name = format!("/.heapprof-{}-{}.tmp", family::pid(), process::now());
    let temporary = CString::new([folder_of(path).to_bytes(), name.as_bytes()].concat()).unwrap_or_default();
    let file = in_folders(path, || Fd::open(&temporary, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, mode))?;
    let published = file.write_all(bytes).and_then(|()| match existing {
        Existing::Replace => sys::rename(&temporary, path),
        // Not every file system has links.
        Existing::Keep => sys::link(&temporary, path)
            .or_else(|_| if sys::exists(path) { Err(Errno(libc::EEXIST)) } else { sys::rename(&temporary, path) }),
    });
    _ = sys::unlink(&temporary);
    published
}

fn folder_of(path: &CStr) -> CString {
    let path = path.to_bytes();
    let folder = path.iter().rposition(|&byte| byte == b'/').map_or(&b"."[..], |slash| &path[..slash.max(1)]);
    CString::new(folder).unwrap_or_default()
}

/// Runs `open`, and again after making the folders of `path` if they were missing.
pub fn in_folders(path: &CStr, open: impl Fn() -> sys::Result<Fd>) -> sys::Result<Fd> {
    match open() {
        Err(Errno(libc::ENOENT)) => make_folders(path).and_then(|()| open()),
        opened => opened,
    }
}

/// The starting directory is never made: the program has removed it, or has moved into a root that lacks it.
fn make_folders(path: &CStr) -> sys::Result<()> {
    let (path, start) = (path.to_bytes(), family::directory());
    let first = if path.starts_with(&start) { start.len().max(1) } else { 1 };
    (first..path.len()).filter(|&at| path[at] == b'/').try_for_each(|slash| {
        let folder = CString::new(&path[..slash]).unwrap_or_default();
        sys::make_folder(&folder).or_else(|error| if sys::exists(&folder) { Ok(()) } else { Err(error) })
    })
}
