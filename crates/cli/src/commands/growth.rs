//! `heapprof growth`: over a series of dumps, the stacks that keep growing.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use heapprof_format::summary::FRAMES_SHOWN;
use heapprof_format::types;
use heapprof_format::units::{bytes, counted, printable, tilde};
use serde_json::json;

use crate::analysis::growth::{Growth, History, Point, Row};
use crate::analysis::{Measure, Options, Pool, Selection, Stacks, WHEN_LAST_NOTED};
use crate::profiles::source::{self, Grouping, Source};
use crate::render::terminal::{self, Colour, Painter};

/// How many of the stacks that are not leaks the text names.
const OTHERS_SHOWN: usize = 5;

/// Rank the stacks that keep growing over a series of dumps
///
/// A cache that has filled, or a buffer that swings, is not counted. With --base, the series starts at that dump.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heapprof run --conf dump_every:30s -- ./server
  heapprof growth heapprof.7693/
  heapprof growth jeprof.7693.*.heap --json")]
pub struct Arguments {
    /// How many stacks to show, or 0 for all [default: 10 on a terminal, otherwise all]
    #[arg(short = 'n', long, value_name = "N")]
    rows: Option<usize>,

    /// Print JSON, with every stack
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: Options,
}

struct Ranking {
    growth: Growth,
    stacks: Stacks,
    measure: Measure,
}

pub fn run(Arguments { rows, json, options }: Arguments) -> Result<ExitCode> {
    let mut pool = Pool::new(&options)?;
    let sources = [&options.sources[..], &options.base].concat();
    let mut selection = Selection::of_sources(&sources, &[], &options, Grouping::ByProgram)?;
    if !options.base.is_empty() {
        let base = source::expand(&options.base)?;
        for series in &mut selection.processes {
            let is_base = |source: &Source| base.iter().any(|base| base.is_same_dump(source));
            let start = series.iter().rposition(|dump| is_base(&dump.source)).unwrap_or(0);
            series.drain(..start);
        }
    }
    let mut subject = selection.subject();
    let histories = History::add_all(&selection.processes, &selection.sample_type, &mut pool, &mut subject)?;
    ensure!(!histories.is_empty(), too_few_dumps(&selection, &subject.processes));
    let stacks = pool.into_stacks(&mut subject.warnings);
    subject.warn();
    let growth = Growth::of(histories, &stacks, &subject);
    let ranking = Ranking { growth, stacks, measure: subject.measure(&selection.sample_type) };
    if json {
        terminal::print_json(&ranking.as_json(&subject.warnings))?;
    } else {
        ranking.print(terminal::row_limit(rows, 10))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The message for sources that hold only one dump of each process.
fn too_few_dumps(selection: &Selection, processes: &str) -> String {
    let (each_of, or_merge) =
        if selection.processes.len() > 1 { ("each of ", ", or pass --one-process") } else { ("", "") };
    // Timed dumps are of the heap only.
    let is_cpu = [types::SAMPLES, types::CPU].contains(&selection.sample_type.name.as_str());
    let timed_dumps = if is_cpu { "" } else { "dump_every:30s or " };
    format!(
        "growth needs at least two dumps of one process, and there is only one of {each_of}{processes}: take more with \
         {timed_dumps}`heapprof dump PID`{or_merge}"
    )
}

impl Ranking {
    fn as_json(&self, warnings: &[String]) -> serde_json::Value {
        let Self { growth, stacks, measure } = self;
        let row = |row: &Row| {
            let innermost = stacks[stacks[row.stack][0]];
            json!({
                "name": &stacks[innermost.label],
                "flat": row.rise,
                "cum": row.rise,
                "trend": row.trend.name(),
                (if growth.is_timed { "per_second" } else { "per_dump" }): row.rate,
                "latest": row.latest,
                "values": row.values,
                "processes": row.processes,
                "stack": stacks[row.stack].iter().map(|&site| stacks.describe(site)).collect::<Vec<_>>(),
            })
        };
        json!({
            "type": measure.name,
            "unit": measure.unit,
            "total": growth.total(),
            "estimated": measure.estimated,
            "warnings": warnings,
            "findings": growth.findings,
            "rows": growth.growing.iter().map(row).collect::<Vec<_>>(),
            "others": growth.others.iter().map(row).collect::<Vec<_>>(),
        })
    }

    fn print(&self, limit: usize) -> Result<()> {
        let Self { growth, stacks, measure } = self;
        let (mut out, painter) = (terminal::stdout(), Painter::for_stdout());
        for history in &growth.histories {
            writeln!(out, "{}", printable(&self.describe(history)))?;
        }
        let verdict = match growth.growing.len() {
            0 => format!("No stack's {} keeps growing", measure.name),
            count => format!("{} keeps growing in {}", measure.name, counted(count as i64, "stack")),
        };
        writeln!(out, "{}", painter.paint(Colour::Bold, &printable(&verdict)))?;
        for (rank, row) in (1..).zip(&growth.growing).take(limit) {
            let rate = measure.show_rate(row.rate, if growth.is_timed { "s" } else { "dump" });
            let (rise, latest) = (measure.show_change(row.rise), measure.show(row.latest));
            let shared = if row.processes > 1 { format!(" in {} processes", row.processes) } else { String::new() };
            let (rate, shape) = (painter.paint(Colour::Red, &rate), sparkline(&row.values));
            writeln!(out, "\n{rank:>3}. {rate}  {shape}  {rise} to {latest}{shared}")?;
            self.print_stack(&mut out, row)?;
        }
        if growth.growing.len() > limit {
            writeln!(out, "\n{} not shown: -n 0 shows all", counted((growth.growing.len() - limit) as i64, "stack"))?;
        }
        if !growth.others.is_empty() {
            writeln!(out, "\n{}", painter.paint(Colour::Bold, "Not counted as leaks"))?;
        }
        for row in growth.others.iter().take(OTHERS_SHOWN) {
            let (highest, site) = (measure.show(row.highest()), stacks.summarise(row.stack));
            let (trend, shape) = (row.trend.name(), sparkline(&row.values));
            writeln!(out, "     {trend:<12}  {shape}  up to {highest:<11} {}", printable(&site))?;
        }
        for finding in &growth.findings {
            writeln!(out, "\n{}", printable(finding))?;
        }
        Ok(out.flush()?)
    }

    /// The line that introduces one process, with how its live bytes and its resident size changed.
    fn describe(&self, history: &History) -> String {
        let mut line = history.describe();
        if let Some(span) = span(history, |point| point.live, tilde(self.measure.estimated)) {
            line += &format!("; in use {span}");
        }
        if let Some(span) = span(history, |point| point.resident, "") {
            let is_old = history.points.last().is_some_and(|point| point.resident_is_old);
            line += &format!("; resident size {span}{}", if is_old { WHEN_LAST_NOTED } else { "" });
        }
        line
    }

    /// Prints a stack as far as `main`, or as many named frames as the leak summary shows.
    fn print_stack(&self, out: &mut impl Write, row: &Row) -> Result<()> {
        let stacks = &self.stacks;
        let stack = &stacks[row.stack];
        let has_script = stack.iter().any(|&site| stacks[site].is_scripted);
        let shown = stack.iter().copied().filter(|&site| !(has_script && stacks[site].is_interpreter));
        let mut named = 0;
        for (depth, site) in shown.enumerate() {
            if named == FRAMES_SHOWN || depth == 2 * FRAMES_SHOWN {
                return Ok(writeln!(out, "       ...")?);
            }
            writeln!(out, "       {}", printable(&stacks.describe(site)))?;
            named += usize::from(stacks[site].is_named);
            if matches!(&stacks[stacks[site].function], "main" | "<main>") {
                break;
            }
        }
        Ok(())
    }
}

/// Formats the first and the last value of a size, as in `1.0 MiB to 2.0 MiB`.
fn span(history: &History, size: fn(&Point) -> Option<i64>, tilde: &str) -> Option<String> {
    let (first, last) = (size(history.points.first()?)?, size(history.points.last()?)?);
    Some(format!("{tilde}{} to {tilde}{}", bytes(first), bytes(last)))
}

fn sparkline(values: &[i64]) -> String {
    let width = values.len().min(16);
    let low = values.iter().copied().min().unwrap_or(0) as f64;
    let high = values.iter().copied().max().unwrap_or(0) as f64;
    let value = |step: usize| values[step * (values.len() - 1) / (width - 1).max(1)] as f64;
    (0..width).map(|step| terminal::bar((value(step) - low) / (high - low).max(1.0))).collect()
}
