//! `heapprof man-pages`: the manual pages that `make install` installs, from the same definitions as the help.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

/// Write a manual page for heapprof and for each of its commands
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    /// An existing folder
    folder: PathBuf,
}

pub fn run(arguments: Arguments, definition: clap::Command) -> Result<ExitCode> {
    let folder = arguments.folder;
    clap_mangen::generate_to(definition, &folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
