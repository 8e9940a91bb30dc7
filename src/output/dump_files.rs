//! Writing a profile under the next free numbered name.

use std::ffi::CString;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_format::file_name::DumpKind;
use heapprof_format::numbering::{self, Prefix};
use heapprof_format::write::Encoding;
use heapprof_format::{Profile, Samples};

use super::publish::{Existing, c_path, publish};
use super::replace::replace;
use super::stream::Contents;
use crate::process::{Process, tree};
use crate::settings::{Naming, Settings};
use crate::sys::{self, Errno};

/// Anybody who may read the folder may read a profile, unless the program's umask says otherwise.
pub const MODE: u32 = 0o666;

/// The numbered files of one process.
pub struct DumpFiles {
    settings: &'static Settings,
    process: Process,
    next_sequence: AtomicU32,
}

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
        write!(out, "Cannot write {}: {}", tree::shorten(self.path.to_bytes()), self.error)
    }
}

impl DumpFiles {
    pub fn new(settings: &'static Settings, process: Process) -> Self {
        Self { settings, process, next_sequence: AtomicU32::new(0) }
    }

    /// Writes each format that the settings ask for. Returns the path of the richest.
    pub fn write(&self, profile: &Profile, samples: &impl Samples, kind: DumpKind) -> Result<CString, WriteFailure> {
        let file = |&encoding: &Encoding| (encoding.extension(), encoded(encoding, profile, samples));
        let contents: Vec<_> = self.settings.format.encodings().iter().map(file).collect();
        if self.settings.naming == Naming::Gperftools {
            return self.write_as_gperftools(&contents);
        }
        loop {
            let sequence = self.next_sequence.fetch_add(1, Relaxed);
            if let Some(mut paths) = numbering::try_write_dump(self, self.process.pid, sequence, kind, &contents)? {
                return Ok(paths.swap_remove(0));
            }
        }
    }

    pub fn write_final_cpu(&self, profile: &Profile) -> Result<CString, WriteFailure> {
        numbering::write_final_cpu(self, self.process.pid, &*encoded(Encoding::Pprof, profile, &profile.samples))
    }

    /// Writes `<prefix>.0001.heap` onwards, with `_<pid>` after the prefix in descendants. These replace an earlier
    /// run's files.
    fn write_as_gperftools(&self, contents: &[(&str, Box<Contents>)]) -> Result<CString, WriteFailure> {
        let process = if self.process.is_first { String::new() } else { format!("_{}", self.process.pid) };
        let sequence = self.next_sequence.fetch_add(1, Relaxed).wrapping_add(1);
        let path = |extension: &str| self.path(&format!("{process}.{sequence:04}.{extension}"));
        for (extension, file) in contents {
            let path = path(extension);
            replace(&path, file, MODE).map_err(|error| WriteFailure { path, error })?;
        }
        Ok(path(contents[0].0))
    }

    fn path(&self, suffix: &str) -> CString {
        c_path([&tree::resolve(&self.settings.prefix), suffix.as_bytes()].concat())
    }
}

pub fn encoded<'a>(encoding: Encoding, profile: &'a Profile, samples: &'a impl Samples) -> Box<Contents<'a>> {
    Box::new(move |out| encoding.write(profile, samples, out))
}

impl<'a> Prefix<Contents<'a>> for DumpFiles {
    type Path = CString;
    type Error = WriteFailure;

    fn exists(&self, suffix: &str) -> bool {
        sys::exists(&self.path(suffix))
    }

    fn create(&self, suffix: &str, contents: &Contents<'a>) -> Result<Option<CString>, WriteFailure> {
        let path = self.path(suffix);
        match publish(&path, contents, MODE, Existing::Keep) {
            Ok(()) => Ok(Some(path)),
            Err(Errno(libc::EEXIST)) => Ok(None),
            Err(error) => Err(WriteFailure { path, error }),
        }
    }
}
