//! Finding the file that a module was loaded from. It takes no lock and allocates nothing.

use std::ffi::{CStr, c_char};
use std::io::Write;

use heapprof_format::procfs::without_deleted;

use super::image::Image;
use crate::sys::{self, process};

/// The absolute path of a module that the loader calls `name`, in `buffer` or in `name`.
pub fn path_of<'a>(image: Image, name: &'a [u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let first = image.of_type(libc::PT_LOAD).next().map_or(0..0, |segment| image.pages(segment));
    if first.start == process::auxiliary(libc::AT_SYSINFO_EHDR) {
        return b"[vdso]";
    }
    // A path through a descriptor means nothing once that is closed, or to another process.
    if name.starts_with(b"/") && !name.starts_with(b"/proc/") && !name.starts_with(b"/dev/fd/") {
        return name;
    }
    // The kernel knows the file, wherever the program was when it loaded it and however it was started.
    let mut link = [0; 64];
    _ = write!(&mut link[..], "/proc/self/map_files/{:x}-{:x}", first.start, first.end);
    let mut length = sys::read_link(CStr::from_bytes_until_nul(&link).unwrap_or_default(), buffer).ok();
    if name.is_empty() && length.is_none() {
        length = sys::read_link(c"/proc/self/exe", buffer).ok();
    }
    match length {
        Some(length) => without_deleted(&buffer[..length]),
        None if name.is_empty() => from_working_directory(executed_path(), buffer),
        None => from_working_directory(name, buffer),
    }
}

fn executed_path() -> &'static [u8] {
    match process::auxiliary(libc::AT_EXECFN) {
        0 => b"",
        // SAFETY: the kernel left a string there, at the top of the stack.
        address => unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes(),
    }
}

fn from_working_directory<'a>(name: &'a [u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let Some(length) = process::working_directory(buffer).ok().filter(|_| !name.starts_with(b"/")) else { return name };
    let Some([slash, rest @ ..]) = buffer.get_mut(length..length + 1 + name.len()) else { return name };
    *slash = b'/';
    rest.copy_from_slice(name);
    &buffer[..length + 1 + name.len()]
}
