//! Prepares the folder for a run's files, and tells which of the files there are this run's.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};

use crate::process::library::is_root;

const DEFAULT_STEM: &str = "heapprof";

/// The room that a process's table takes at the start.
const SMALLEST_TABLE_BYTES: usize = 64 << 10;

pub struct Destination {
    /// The folder as the user would name it, which may be relative.
    folder: PathBuf,
    /// What the names of the files begin with.
    stem: OsString,
    /// The names that were in the folder before the run.
    earlier_files: HashSet<OsString>,
    /// The mode that we made the folder with, or `None` if it existed already.
    made_with: Option<Permissions>,
}

impl Destination {
    /// Makes the folder, and checks that it can be written. A prefix that names a folder stands for files in that
    /// folder.
    pub fn prepare(prefix: Option<PathBuf>) -> Result<Self> {
        let prefix = prefix.unwrap_or_else(|| format!("{DEFAULT_STEM}.{}/", std::process::id()).into());
        let names_folder = prefix.as_os_str().as_bytes().ends_with(b"/") || prefix.is_dir();
        let (folder, stem) = match prefix.parent().zip(prefix.file_name()).filter(|_| !names_folder) {
            Some((folder, stem)) if folder.as_os_str().is_empty() => (Path::new("."), stem),
            Some(parts) => parts,
            None => (prefix.as_path(), OsStr::new(DEFAULT_STEM)),
        };
        let unusable = || format!("cannot write profiles to {}; choose another place with -o", folder.display());
        let existed = folder.exists();
        fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).with_context(unusable)?;
        let made_with = if existed { None } else { Some(folder.metadata()?.permissions()) };
        if made_with.is_some() && is_root() {
            // Descendants that change user can add files, but can neither list nor replace those of others.
            _ = fs::set_permissions(folder, Permissions::from_mode(0o1733));
        }
        let earlier_files = names_in(folder).with_context(unusable)?.collect();
        Ok(Self { folder: folder.components().collect(), stem: stem.into(), earlier_files, made_with })
    }

    /// Checks that a process could write its files now. A full disk still lets empty files be made.
    pub fn check_room(&self) -> io::Result<()> {
        // Writing past this limit would raise SIGXFSZ.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < SMALLEST_TABLE_BYTES as u64) {
            return Err(io::Error::other(format!("`ulimit -f` allows a file only {limit} bytes")));
        }
        tempfile::tempfile_in(&self.folder)?.write_all(&vec![0; SMALLEST_TABLE_BYTES])
    }

    pub fn absolute_folder(&self) -> PathBuf {
        std::path::absolute(&self.folder).unwrap_or_else(|_| self.folder.clone())
    }

    pub fn prefix(&self) -> PathBuf {
        self.path(&self.stem)
    }

    fn path(&self, name: &OsStr) -> PathBuf {
        if self.folder == Path::new(".") { name.into() } else { self.folder.join(name) }
    }

    /// Whether the folder was made for this run, so that no other has files in it.
    pub fn is_exclusive(&self) -> bool {
        self.made_with.is_some() && self.stem == DEFAULT_STEM
    }

    /// Lists the files that have appeared since the run began, and whose names are the prefix followed by a pid.
    pub fn new_files(&self) -> Result<Vec<PathBuf>> {
        let names = names_in(&self.folder).with_context(|| format!("cannot list {}", self.folder.display()))?;
        let is_ours = |name: &OsString| {
            let suffix = name.as_bytes().strip_prefix(self.stem.as_bytes());
            matches!(suffix, Some([b'.', b'0'..=b'9', ..])) && !self.earlier_files.contains(name)
        };
        let mut files: Vec<_> = names.filter(is_ours).map(|name| self.path(&name)).collect();
        files.retain(|path| path.symlink_metadata().is_ok_and(|file| file.is_file()));
        files.sort();
        Ok(files)
    }

    /// A shell word for the run's files: the folder if it was empty before, and otherwise a pattern under the prefix.
    pub fn description(&self) -> String {
        let word = |path: &Path| heapprof_format::summary::shell_word(&path.to_string_lossy());
        if self.earlier_files.is_empty() { word(&self.folder.join("")) } else { word(&self.prefix()) + ".*" }
    }

    /// Whether [`Self::description`] also covers files that are not this run's.
    pub fn has_earlier_files(&self) -> bool {
        let start = [self.stem.as_bytes(), b"."].concat();
        self.earlier_files.iter().any(|name| name.as_bytes().starts_with(&start))
    }
}

impl Drop for Destination {
    /// Closes a folder of ours to other users again, and removes it if it stayed empty.
    fn drop(&mut self) {
        if let Some(permissions) = self.made_with.take() {
            _ = fs::set_permissions(&self.folder, permissions);
            _ = fs::remove_dir(&self.folder);
        }
    }
}

fn names_in(folder: &Path) -> io::Result<impl Iterator<Item = OsString> + use<>> {
    Ok(fs::read_dir(folder)?.map_while(Result::ok).map(|entry| entry.file_name()))
}
