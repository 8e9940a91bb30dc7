//! Writing a profile under the next free numbered name.

use std::ffi::CString;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_format::file_name::{self, DumpKind};
use heapprof_format::{Profile, write};

use super::publish::{Existing, publish};
use super::replace::replace;
use crate::lifecycle::family;
use crate::settings::{Format, Naming, Settings};
use crate::sys::{self, Errno};

/// Anybody who may read the folder may read a profile, unless the program's umask says otherwise.
pub const MODE: u32 = 0o666;

static NEXT_SEQUENCE: AtomicU32 = AtomicU32::new(0);

pub struct WriteFailure {
    pub path: CString,
    pub error: Errno,
}

impl WriteFailure {
    /// Whether a sandbox, a new root or a new user could be the cause.
    pub fn may_be_confinement(&self) -> bool {
        matches!(self.error.0, libc::EPERM | libc::EACCES | libc::ENOENT | libc::EROFS | libc::ENOSYS)
    }
}

impl fmt::Display for WriteFailure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Cannot write {}: {}", family::shorten(self.path.to_bytes()), self.error)
    }
}

/// Writes each format that the settings ask for. Returns the path of the richest.
pub fn write_numbered(profile: &Profile, settings: &Settings, kind: DumpKind) -> Result<CString, WriteFailure> {
    let mut contents = Vec::new();
    contents.extend((settings.format != Format::Heap).then(|| (file_name::PPROF, write::pprof(profile))));
    contents.extend((settings.format != Format::Pprof).then(|| (file_name::HEAP, write::heap(profile))));
    let prefix = family::resolve(&settings.prefix);
    if settings.naming == Naming::Gperftools {
        return write_as_gperftools(&prefix, &contents);
    }
    loop {
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        let path = |extension| {
            let suffix = file_name::dump_suffix(family::pid(), sequence, kind, extension);
            CString::new([&prefix, suffix.as_bytes()].concat()).unwrap_or_default()
        };
        // Readers take two files that differ only in extension for one dump, so both names must be free.
        if [file_name::PPROF, file_name::HEAP].into_iter().any(|extension| sys::exists(&path(extension))) {
            continue;
        }
        let written = contents.iter().try_for_each(|(extension, bytes)| {
            let path = path(extension);
            publish(&path, bytes, MODE, Existing::Keep).map_err(|error| WriteFailure { path, error })
        });
        if !written.as_ref().is_err_and(|failure| failure.error == Errno(libc::EEXIST)) {
            return written.map(|()| path(contents[0].0));
        }
    }
}

/// `<prefix>.0001.heap` onwards, with `_<pid>` after the prefix in descendants. These replace an earlier run's files.
fn write_as_gperftools(prefix: &[u8], contents: &[(&str, Vec<u8>)]) -> Result<CString, WriteFailure> {
    let process = if family::is_first() { String::new() } else { format!("_{}", family::pid()) };
    let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed).wrapping_add(1);
    let path = |extension: &str| {
        CString::new([prefix, format!("{process}.{sequence:04}.{extension}").as_bytes()].concat()).unwrap_or_default()
    };
    for (extension, bytes) in contents {
        let path = path(extension);
        replace(&path, bytes, MODE).map_err(|error| WriteFailure { path, error })?;
    }
    Ok(path(contents[0].0))
}

pub fn reset_in_child() {
    NEXT_SEQUENCE.store(0, Relaxed);
}
