//! `heapprof report`: one page that works offline.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use heapprof_format::SampleType;

use crate::analysis::growth::{Growth, History};
use crate::analysis::{Column, Options, Pool, ProcessFigures, Reader, Selection, ShownType};
use crate::render::page::Page;
use crate::util::output::{extension_of, write_file};

/// Write one self-contained HTML page
///
/// It has a flame graph, a table, callers and callees, and for a series of dumps, a chart and the growth ranking.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heapprof report heapprof.7693/ -o report.html
  heapprof report after.pb.gz --base before.pb.gz -o change.html")]
pub struct Arguments {
    /// The .html file to write, or - for the standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    options: Options,
}

pub fn run(Arguments { output, options }: Arguments) -> Result<ExitCode> {
    if !matches!(extension_of(&output).as_deref(), Some("html" | "htm") | None) {
        bail!("a report is a web page: end the name {} in .html", output.display());
    }
    let mut pool = Pool::new(&options)?;
    let selection = Selection::load(&options)?;
    let (sample_types, shown) = (selection.shared_types(), ShownType::choose(&selection, &options, Reader::Person)?);
    let (mut subject, values) = selection.add_latest(&mut pool, &sample_types)?;
    shown.explain_in(&mut subject, &selection);
    let held = History::judged_type();
    let series = if sample_types.contains(&held) { &selection.processes[..] } else { &[] };
    let histories = History::add_all(series, &held, &mut pool, &mut subject)?;
    let processes = ProcessFigures::add_all(&selection, &mut pool, &sample_types)?;
    let stacks = pool.into_stacks(&mut subject.warnings);
    subject.warnings.extend(stacks.note_on_own_code(&options).map(String::from));
    subject.warn();

    let column = |(kind, values): (&SampleType, _)| (subject.measure(kind), Column::of(values, &stacks));
    let page = Page {
        shown_type: sample_types.iter().position(|kind| *kind == shown.sample_type).unwrap_or(0),
        columns: sample_types.iter().zip(&values).map(column).collect(),
        growth: Growth::of(histories, &stacks, &subject.measure(&held)),
        by_line: options.lines,
        processes,
        subject,
        stacks,
    };
    write_file(&output, page.html().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
