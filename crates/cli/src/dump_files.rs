//! Writing dumps under numbered names, which never replace a file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use heapprof_format::file_name::{self, DumpKind};

use crate::output;

pub const CPU_EXTENSION: &str = "cpu.pb.gz";

/// `prefix` followed by `suffix`.
pub fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Writes the files of one dump, each given by its extension, under the first free number from `sequence` on.
pub fn write_numbered(
    prefix: &Path,
    pid: u32,
    sequence: u32,
    kind: impl Fn(u32) -> DumpKind,
    files: &[(&str, Vec<u8>)],
) -> Result<Vec<PathBuf>> {
    for sequence in sequence..=u32::MAX {
        let path = |extension| with_suffix(prefix, &file_name::dump_suffix(pid, sequence, kind(sequence), extension));
        let extensions = [file_name::PPROF, file_name::HEAP, CPU_EXTENSION];
        if extensions.into_iter().any(|extension| path(extension).symlink_metadata().is_ok()) {
            continue;
        }
        let mut written = Vec::new();
        for (extension, bytes) in files {
            if !output::write_new_file(&path(extension), bytes)? {
                break;
            }
            written.push(path(extension));
        }
        if written.len() == files.len() {
            return Ok(written);
        }
    }
    bail!("no number is free for a dump of pid {pid}")
}
