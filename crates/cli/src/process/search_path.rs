//! Finding a program's file from its name.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Finds the program as a shell would.
pub fn find(program: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_executable);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_executable)
}
