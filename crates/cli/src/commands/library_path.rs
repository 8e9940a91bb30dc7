//! `heapprof library-path`: what to put in LD_PRELOAD.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;

use crate::process::library;

/// Print the path of libheapprof.so, for LD_PRELOAD
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<ExitCode> {
    io::stdout().write_all(&[library::path()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
