//! Making a file appear whole, or not at all.

use std::ffi::{CStr, CString};

use super::stream::{CheckedFd, Contents};
use crate::base::exclusive;
use crate::process::tree;
use crate::sys::{self, Errno, Fd, process, signals};

/// What to do if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// Fail with EEXIST.
    Keep,
    Replace,
}

/// A path for the kernel. One with a NUL in it becomes empty, which no call accepts.
pub fn c_path(path: impl Into<Vec<u8>>) -> CString {
    CString::new(path).unwrap_or_default()
}

/// The path that leads to an open file, whatever its name is.
pub fn handle_of(file: &Fd) -> CString {
    c_path(format!("/proc/thread-self/fd/{}", file.number()))
}

/// Writes `contents` as `path`, and makes any folders that are missing.
pub fn publish(path: &CStr, contents: &Contents, mode: u32, existing: Existing) -> sys::Result<()> {
    publish_after(path, contents, mode, existing, &|_| {})
}

/// Like [`publish`], but calls `last_step` when the file is whole and about to get its name. If that fails and another
/// file is tried, it is called again.
pub fn publish_after(
    path: &CStr,
    contents: &Contents,
    mode: u32,
    existing: Existing,
    last_step: &dyn Fn(&Fd),
) -> sys::Result<()> {
    let fill = |file: &CheckedFd| {
        file.write(contents)?;
        file.with(|file| {
            last_step(file);
            Ok(())
        })
    };
    // A file without a name leaves nothing behind, even if we are killed while writing it.
    if existing == Existing::Keep
        && let Ok(file) = in_folders(path, || Fd::open(&folder_of(path), libc::O_TMPFILE | libc::O_WRONLY, mode))
    {
        let linked = exclusive::owning(CheckedFd::new(file), |file| {
            fill(file).map(|()| file.with(|file| sys::link(&handle_of(file), path)))
        })?;
        if let settled @ (Ok(()) | Err(Errno(libc::EEXIST))) = linked {
            return settled;
        }
    }
    through_temporary_name(path, &fill, mode, existing)
}

fn through_temporary_name(
    path: &CStr,
    fill: &dyn Fn(&CheckedFd) -> sys::Result<()>,
    mode: u32,
    existing: Existing,
) -> sys::Result<()> {
    // A signal that interrupts a report would leave the name behind.
    let _blocked = signals::Blocked::all();
    let name = format!("/.heapprof-{}-{}.tmp", process::id().unwrap_or(0), process::now());
    let temporary = c_path([folder_of(path).to_bytes(), name.as_bytes()].concat());
    let file = in_folders(path, || Fd::open(&temporary, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, mode))?;
    exclusive::owning((CheckedFd::new(file), TemporaryName(&temporary)), |(file, _)| {
        fill(file)?;
        match existing {
            Existing::Replace => sys::rename(&temporary, path),
            // Not every file system has links.
            Existing::Keep => sys::link(&temporary, path)
                .or_else(|_| if sys::exists(path) { Err(Errno(libc::EEXIST)) } else { sys::rename(&temporary, path) }),
        }
    })
}

/// A name that is removed when this is dropped.
struct TemporaryName<'a>(&'a CStr);

impl Drop for TemporaryName<'_> {
    fn drop(&mut self) {
        _ = sys::unlink(self.0);
    }
}

pub(super) fn folder_of(path: &CStr) -> CString {
    let path = path.to_bytes();
    let folder = path.iter().rposition(|&byte| byte == b'/').map_or(&b"."[..], |slash| &path[..slash.max(1)]);
    c_path(folder)
}

/// Runs `open`, and again after making the folders of `path` if they were missing.
pub fn in_folders(path: &CStr, open: impl Fn() -> sys::Result<Fd>) -> sys::Result<Fd> {
    match open() {
        Err(Errno(libc::ENOENT)) => make_folders(path).and_then(|()| open()),
        opened => opened,
    }
}

/// Makes the missing folders of `path`. The starting directory is never made: if it is missing, the program has removed
/// it, or has moved into a root that lacks it.
fn make_folders(path: &CStr) -> sys::Result<()> {
    let (path, start) = (path.to_bytes(), tree::directory());
    let first = if path.starts_with(&start) { start.len().max(1) } else { 1 };
    (first..path.len()).filter(|&at| path[at] == b'/').try_for_each(|slash| {
        let folder = c_path(&path[..slash]);
        sys::make_folder(&folder).or_else(|error| if sys::exists(&folder) { Ok(()) } else { Err(error) })
    })
}
