//! Writes the library to a cache. Programs will run that file, so no other user may be able to replace it.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

use super::{FILE_NAME, fits_ld_preload, is_public, is_root};

/// Returns the path of a file that holds `library`. Each build has its own, so an upgrade never changes a file in use.
pub fn unpack(library: &[u8]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hasher.write(library);
    let build = format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    let mut failures = Vec::new();
    for (parent, name) in caches() {
        match unpack_under(&parent, &[&name, &build], library) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", parent.display())),
        }
    }
    bail!("there is no safe place for {FILE_NAME}; set XDG_CACHE_HOME to one ({})", failures.join("; "))
}

/// The folders to try, best first, each with the name that our own folder has in it.
fn caches() -> Vec<(PathBuf, String)> {
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let shared_name = format!("heapprof-{}", geteuid().as_raw());
    let mut caches = Vec::new();
    if let Some(parent) = own {
        caches.push((parent, "heapprof".to_owned()));
    }
    if let Some(parent) = absolute("TMPDIR") {
        caches.push((parent, shared_name.clone()));
    }
    if is_root() {
        caches.push(("/var/cache".into(), "heapprof".to_owned()));
    }
    caches.extend(["/var/tmp", "/tmp"].map(|parent| (parent.into(), shared_name.clone())));
    if is_root() {
        // Root's descendants may change user, so folders that everybody can read come first.
        let nearest = |parent: &Path| parent.ancestors().find_map(|part| part.canonicalize().ok());
        caches.sort_by_key(|(parent, _)| !nearest(parent).is_some_and(|part| is_public(&part)));
    }
    caches
}

/// Makes the nested folders `names` under `parent`, checks each folder on the way, and puts the library in the last.
fn unpack_under(parent: &Path, names: &[&str], library: &[u8]) -> Result<PathBuf> {
    let existing = parent.ancestors().find(|part| part.exists()).unwrap_or(parent);
    let mut path = existing.canonicalize()?;
    let missing = parent.strip_prefix(existing)?;
    ensure!(fits_ld_preload(&path.join(missing)), "LD_PRELOAD cannot name a path with a space, colon or $");
    ensure!(!statvfs(&path)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    path.ancestors().try_for_each(|folder| check_folder(folder, true))?;
    for name in missing.iter().chain(names.iter().map(|name| name.as_ref())) {
        path.push(name);
        match DirBuilder::new().mode(0o755).create(&path) {
            // The umask may have taken rights away.
            Ok(()) => fs::set_permissions(&path, Permissions::from_mode(0o755))?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error.into()),
        }
        check_folder(&path, false)?;
    }

    let file = path.join(FILE_NAME);
    let has_right_mode = |metadata: fs::Metadata| metadata.is_file() && metadata.mode() & 0o777 == 0o644;
    let is_intact =
        file.symlink_metadata().is_ok_and(has_right_mode) && fs::read(&file).is_ok_and(|bytes| bytes == library);
    if !is_intact {
        let mut temporary = tempfile::NamedTempFile::new_in(&path)?;
        temporary.write_all(library)?;
        temporary.as_file().set_permissions(Permissions::from_mode(0o644))?;
        temporary.persist(&file)?;
    }
    Ok(file)
}

/// Fails if another user could replace an entry of `folder`. In a sticky folder such as /tmp, others can add entries
/// but cannot replace ours.
fn check_folder(folder: &Path, may_be_sticky: bool) -> Result<()> {
    let metadata = folder.symlink_metadata()?;
    // In a user namespace, root's files appear under another number.
    let trusted = [geteuid().as_raw(), 0, fs::metadata("/")?.uid()];
    ensure!(metadata.is_dir(), "{} is not a folder", folder.display());
    ensure!(trusted.contains(&metadata.uid()), "{} belongs to another user", folder.display());
    let is_sticky = may_be_sticky && metadata.mode() & 0o1000 != 0;
    ensure!(metadata.mode() & 0o022 == 0 || is_sticky, "other users can write to {}", folder.display());
    Ok(())
}
