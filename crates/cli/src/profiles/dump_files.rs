//! Writing dumps under numbered names, which never replace a file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use heapprof_format::file_name::{self, CPU_PPROF, DumpKind, LIVE};
use rustc_hash::FxHashMap;

use crate::profiles::source::DumpName;
use crate::util::output;

/// The numbers that are free under one prefix. Readers put a process's dumps in order by them.
pub struct Numbering {
    prefix: PathBuf,
    /// For each pid, the number after its highest.
    next: FxHashMap<u32, u32>,
}

impl Numbering {
    pub fn under(prefix: &Path) -> Self {
        let mut numbering = Self { prefix: prefix.into(), next: FxHashMap::default() };
        let folder = output::folder_of(prefix);
        for path in fs::read_dir(folder).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path()) {
            if path.extension() != Some(LIVE.as_ref())
                && let Some(DumpName { series, pid: Some(pid), sequence, .. }) = DumpName::of(&path)
                && series.file_name() == numbering.path(&format!(".{pid}")).file_name()
            {
                let next = numbering.next.entry(pid).or_default();
                *next = sequence.saturating_add(1).max(*next);
            }
        }
        numbering
    }

    /// Writes the files of one dump, each given by its extension, and gives their paths.
    pub fn write(&mut self, pid: u32, is_final: bool, files: &[(&str, Vec<u8>)]) -> Result<Vec<PathBuf>> {
        for sequence in self.next.get(&pid).copied().unwrap_or(0)..u32::MAX {
            let kind = if is_final { DumpKind::Final } else { DumpKind::Manual(sequence) };
            let mut written = Vec::new();
            for (extension, bytes) in files {
                let path = if is_final && *extension == CPU_PPROF {
                    let mut paths = (0..u32::MAX).map(|attempt| self.path(&file_name::cpu_suffix(pid, attempt)));
                    paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
                } else {
                    self.path(&file_name::dump_suffix(pid, sequence, kind, extension))
                };
                if !output::write_new_file(&path, bytes)? {
                    break;
                }
                written.push(path);
            }
            if written.len() == files.len() {
                self.next.insert(pid, sequence + 1);
                return Ok(written);
            }
        }
        bail!("no number is free for a dump of pid {pid}")
    }

    fn path(&self, suffix: &str) -> PathBuf {
        let mut path = self.prefix.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    }
}
