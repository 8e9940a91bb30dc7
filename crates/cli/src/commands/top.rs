//! `heapprof top`: a table of functions.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

/// Show the functions that hold the most memory or use the most time
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    bail!("cannot read {}: no reader is built yet", arguments.sources[0].display())
}
