//! Writing to a path that the user gave in full. A file there is replaced, but a link, a device or a pipe is not.

use std::ffi::{CStr, CString};

use super::publish::{Existing, handle_of, publish};
use super::stream::{CheckedFd, Contents, stream};
use crate::base::exclusive;
use crate::sys::{self, Errno, Fd};

/// How long a pipe may stay full before its reader is given up on.
const PATIENCE_MILLISECONDS: usize = 10_000;

pub fn replace(path: &CStr, contents: &Contents, mode: u32) -> sys::Result<()> {
    if let Some(descriptor) = descriptor_named(path) {
        // Opening it again would fail for a socket, and write over the program's output in a file.
        return Fd::borrowing(descriptor, |file| {
            stream(contents, &|bytes| file.write_patiently(bytes, PATIENCE_MILLISECONDS))
        });
    }
    match kind(path, 0) {
        Err(error) if path.is_empty() => Err(error),
        Err(_) => publish(path, contents, mode, Existing::Replace),
        Ok(libc::S_IFREG) => publish(&behind_links(path)?, contents, mode, Existing::Replace),
        Ok(_) => write_to_device(path, contents),
    }
}

fn write_to_device(path: &CStr, contents: &Contents) -> sys::Result<()> {
    // Without O_NONBLOCK, a FIFO that nobody reads would hang the program.
    let device = CheckedFd::new(Fd::open(path, libc::O_WRONLY | libc::O_NONBLOCK, 0)?);
    exclusive::owning(device, |device| {
        stream(contents, &|bytes| device.with(|file| file.write_patiently(bytes, PATIENCE_MILLISECONDS)))
    })
}

fn kind(path: &CStr, flags: i32) -> sys::Result<u32> {
    sys::status_at(libc::AT_FDCWD, path.as_ptr(), flags).map(|status| status.st_mode & libc::S_IFMT)
}

fn descriptor_named(path: &CStr) -> Option<i32> {
    let path = path.to_str().ok()?;
    match path {
        "/dev/stdout" => Some(libc::STDOUT_FILENO),
        "/dev/stderr" => Some(libc::STDERR_FILENO),
        _ => path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok().filter(|&n| n >= 0),
    }
}

/// The file that `path` leads to. The kernel follows the links, so that its rules for shared folders hold.
fn behind_links(path: &CStr) -> sys::Result<CString> {
    if kind(path, libc::AT_SYMLINK_NOFOLLOW)? != libc::S_IFLNK {
        return Ok(path.to_owned());
    }
    let mut target = vec![0; libc::PATH_MAX as usize];
    let file = Fd::open(path, libc::O_WRONLY | libc::O_NONBLOCK, 0)?;
    let length = exclusive::owning(file, |file| sys::read_link(&handle_of(file), &mut target))?;
    CString::new(&target[..length]).map_err(|_| Errno(libc::EINVAL))
}
