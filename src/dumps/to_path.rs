//! Choosing the format for a path that the program gave in full.

use std::ffi::CStr;

use heapprof_format::{Profile, write};

use crate::report::{files, replace};
use crate::settings::Format;
use crate::sys;

/// The extension picks the format. Without a known one it is the text that every reader knows, unless `format` forbids.
pub fn write(profile: &Profile, path: &CStr, format: Format) -> sys::Result<()> {
    let is_pprof = Format::of_path(path.to_bytes()).unwrap_or(format) == Format::Pprof;
    replace::replace(path, &if is_pprof { write::pprof(profile) } else { write::heap(profile) }, files::MODE)
}
