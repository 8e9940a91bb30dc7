//! Tells beforehand whether the loader will refuse to preload the library into a program.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
use rustix::fs::{StatVfsMountFlags, getxattr, statvfs};
use rustix::process::{getgid, getuid};

use crate::process::search_path;

/// Why a program cannot be profiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Static,
    Setuid,
    Setgid,
    Capabilities,
    ThirtyTwoBit,
    Musl,
}

impl Obstacle {
    /// Whether the loader would try the library, and then complain or refuse to start the program.
    pub fn forbids_preload(self) -> bool {
        matches!(self, Self::ThirtyTwoBit | Self::Musl)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Static => "it is statically linked, so it loads no library",
            Self::Setuid => "it is setuid, so the loader ignores LD_PRELOAD; run it as its owner",
            Self::Setgid => "it is setgid, so the loader ignores LD_PRELOAD; run it under its group",
            Self::Capabilities => "it has file capabilities, so the loader ignores LD_PRELOAD; run it as root",
            Self::ThirtyTwoBit => "it is a 32-bit program",
            Self::Musl => "it is built for musl, and the library needs glibc",
        })
    }
}

/// The file that the kernel would run for `program`. For a script, that is its interpreter.
pub fn executable(program: &OsStr) -> Option<PathBuf> {
    // A script's interpreter may be a script too. The kernel follows a chain of this many files.
    const NESTING: usize = 5;
    std::iter::successors(search_path::find(program), |script| interpreter_of(script)).take(NESTING).last()
}

/// If `program` cannot be profiled, returns its [`executable`] and the reason.
pub fn obstacle(program: &OsStr) -> Option<(PathBuf, Obstacle)> {
    let path = executable(program)?;
    let obstacle = privilege(&path).or_else(|| linkage(&path))?;
    Some((path, obstacle))
}

/// The program on a script's `#!` line.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let name = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(name))).filter(|path| path.is_file())
}

/// Checks whether the program would gain privileges, in which case the loader ignores LD_PRELOAD.
fn privilege(path: &Path) -> Option<Obstacle> {
    const SETGID: u32 = libc::S_ISGID | libc::S_IXGRP;
    let file = path.metadata().ok()?;
    if statvfs(path).ok()?.f_flag.contains(StatVfsMountFlags::NOSUID) || rustix::thread::no_new_privs() == Ok(true) {
        None
    } else if file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw() {
        Some(Obstacle::Setuid)
    } else if file.mode() & SETGID == SETGID && file.gid() != getgid().as_raw() {
        Some(Obstacle::Setgid)
    } else {
        let has_capabilities = getxattr(path, "security.capability", &mut [0; 64]).is_ok();
        (has_capabilities && !getuid().is_root()).then_some(Obstacle::Capabilities)
    }
}

/// Checks whether the program is a dynamic, 64-bit one for glibc.
fn linkage(path: &Path) -> Option<Obstacle> {
    let file = &ReadCache::new(File::open(path).ok()?);
    if FileHeader32::<Endianness>::parse(file).is_ok() {
        return Some(Obstacle::ThirtyTwoBit);
    }
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, file).ok()?;
    match segments.iter().find_map(|segment| segment.interpreter(endian, file).ok().flatten()) {
        Some(loader) => String::from_utf8_lossy(loader).contains("ld-musl").then_some(Obstacle::Musl),
        None => {
            // The loader can be run as a program, and names no loader of its own.
            let is_loader = path.canonicalize().ok()?.file_name()?.as_bytes().starts_with(b"ld-");
            (!is_loader).then_some(Obstacle::Static)
        }
    }
}
