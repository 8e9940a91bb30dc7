//! `heapprof flame`: a flame graph.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::analysis::{Figures, Options, Reader};
use crate::render::flame;
use crate::util::output::{extension_of, write_file};

/// Draw a flame graph
///
/// Each box is a function, under its caller, as wide as its share. In a browser, a click zooms.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heapprof flame heapprof.7693/ -o heap.svg
  heapprof flame after.pb.gz --base before.pb.gz -o change.svg
  perf script | heapprof flame - -o cpu.svg")]
pub struct Arguments {
    /// The file to write: .svg, or .folded for text. With -, folded text goes to the standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    options: Options,
}

pub fn run(Arguments { output, options }: Arguments) -> Result<ExitCode> {
    let (render, reader): (fn(&Figures) -> String, _) = match extension_of(&output).as_deref() {
        Some("svg") => (flame::svg, Reader::Person),
        Some("folded") | None => (flame::folded, Reader::Program),
        Some(_) => bail!("cannot tell what to write to {}: end its name in .svg or .folded", output.display()),
    };
    write_file(&output, render(&Figures::load(&options, reader)?).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
