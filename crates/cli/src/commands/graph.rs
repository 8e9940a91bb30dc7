//! `heapprof graph`: a call graph, laid out by Graphviz.

use std::io::{ErrorKind, Seek, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::analysis::call_graph::CallGraph;
use crate::analysis::{Figures, Options, Reader};
use crate::render::dot::dot;
use crate::util::output::{extension_of, write_file};

/// Draw a call graph
///
/// A box shows what its function allocated itself, and after "cum", that with all it called.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heapprof graph heapprof.7693.0.f.pb.gz -o heap.svg
  heapprof graph jeprof.7693.0.f.heap --focus parse --nodes 80 -o parse.pdf")]
pub struct Arguments {
    /// The file to write: .dot, or with Graphviz .svg, .pdf or .png. With -, dot goes to the standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The most functions to draw
    #[arg(long, value_name = "N", default_value = "40")]
    nodes: NonZeroUsize,

    #[command(flatten)]
    options: Options,
}

pub fn run(Arguments { output, nodes, options }: Arguments) -> Result<ExitCode> {
    let extension = extension_of(&output).unwrap_or("dot".into());
    if !["dot", "svg", "pdf", "png"].contains(&extension.as_str()) {
        bail!("cannot tell what to write to {}: end its name in .svg, .pdf, .png or .dot", output.display());
    }
    let figures = Figures::load(&options, Reader::Person)?;
    let text = dot(&figures, &CallGraph::of(&figures, nodes.get()));
    let bytes = if extension == "dot" { text.into_bytes() } else { lay_out(&text, &extension)? };
    write_file(&output, &bytes)?;
    Ok(ExitCode::SUCCESS)
}

/// Has Graphviz render the graph in `format`.
fn lay_out(dot: &str, format: &str) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile().context("cannot make a temporary file for Graphviz")?;
    input.write_all(dot.as_bytes())?;
    input.rewind()?;
    let outcome = match Command::new("dot").arg(format!("-T{format}")).stdin(input).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("a .{format} graph needs Graphviz's dot: install the package graphviz, or write a .dot file")
        }
        outcome => outcome.context("cannot run Graphviz's dot")?,
    };
    ensure!(outcome.status.success(), "Graphviz's dot failed: {}", String::from_utf8_lossy(&outcome.stderr).trim());
    Ok(outcome.stdout)
}
