//! Profiles that are written while the program runs.

mod to_path;

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use heapprof_format::file_name::DumpKind;

use crate::errand::{self, Failure};
use crate::report::{self, files};
use crate::settings;
use crate::sys::{self, Errno};

static MANUAL_DUMPS: AtomicU32 = AtomicU32::new(0);

/// `heapprof_dump`. A failure is the caller's to report.
pub fn on_request(path: Option<&CStr>) -> sys::Result<()> {
    let settings = settings::get().ok_or(Errno(libc::ENOTSUP))?;
    let written = errand::run(|| {
        let profile = report::named_snapshot().ok_or(Errno(libc::EIO))?.heap;
        let Some(path) = path else {
            let kind = DumpKind::Manual(MANUAL_DUMPS.fetch_add(1, Relaxed));
            return files::write_numbered(&profile, settings, kind).map(drop).map_err(|failure| failure.error);
        };
        to_path::write(&profile, path, settings.format)
    });
    written.map_err(|failure| match failure {
        Failure::OutOfMemory => Errno(libc::ENOMEM),
        Failure::Panicked => Errno(libc::EIO),
        Failure::Busy => Errno(libc::EBUSY),
    })?
}

pub fn reset_in_child() {
    MANUAL_DUMPS.store(0, Relaxed);
}
