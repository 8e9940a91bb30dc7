//! Formats the short table of a run's processes.

use std::cmp::Reverse;
use std::path::PathBuf;

use heapprof_format::file_name::PPROF;
use heapprof_format::{Coverage, types};

use super::profiled::{EndState, ProfiledProcess};
use crate::analysis::Measure;
use crate::profiles::coverage_remarks::{CoverageRemarks, Whose};
use crate::profiles::source::{DumpName, Source};
use crate::profiles::total::Total;
use crate::render::process_table::brief;
use crate::util::signals;

const ROWS: usize = 8;
const TITLE_WIDTH: usize = 48;

struct Row<'a> {
    process: &'a ProfiledProcess,
    /// The change in live bytes since the process's first dump, if it wrote one while it ran.
    growth: Option<i64>,
    growth_variance: Option<f64>,
}

/// Returns the table's lines. The processes that lost most come first, then those that were largest at their peak.
/// `files` are all that the run wrote.
pub fn listing(processes: &[ProfiledProcess], files: &[PathBuf]) -> Vec<String> {
    let mut ranked: Vec<_> = processes.iter().collect();
    ranked.sort_by_key(|process| {
        (Reverse((process.lost.unwrap_or(0), process.peak, process.in_use.map(Total::value))), process.pid)
    });
    let dumps = heap_dumps(files);
    let rows: Vec<_> = ranked.iter().take(ROWS).map(|process| Row::of(process, &dumps)).collect();

    let has_lost = processes.iter().any(|process| process.lost.is_some());
    let has_growth = rows.iter().any(|row| row.growth.is_some());
    let has_margin = rows.iter().any(|row| row.margin().is_some());
    let line = |[pid, lost, in_use, growth, margin, peak, allocated, end, title]: [String; 9]| {
        let lost = if has_lost { format!(" {lost:>11}") } else { String::new() };
        let growth = if has_growth { format!(" {growth:>12}") } else { String::new() };
        let margin = if has_margin { format!(" {margin:>11}") } else { String::new() };
        format!("{pid:>7}{lost} {in_use:>11}{growth}{margin} {peak:>11} {allocated:>11}  {end:<7}  {title}")
    };
    let titles = ["PID", "LOST", "LEFT", "GROWTH", "MARGIN", "PEAK", "ALLOCATED", "END", "COMMAND"];
    let mut lines = vec![line(titles.map(String::from))];
    lines.extend(rows.iter().map(|row| line(row.cells())));
    if let Some(rest) = ranked.get(ROWS..).filter(|rest| !rest.is_empty()) {
        let killed = rest.iter().filter(|process| matches!(process.end, EndState::Killed(_))).count();
        let killed = if killed > 0 { format!(", {killed} of them killed") } else { String::new() };
        lines.push(format!("{:>7} and {} more{killed}", "", rest.len()));
    }
    lines
}

/// Says once what the figures of the first process's descendants lack. They print no summary that would say it.
pub fn remarks(processes: &[ProfiledProcess], first: u32) -> Vec<String> {
    let mut remarks = CoverageRemarks::default();
    for process in processes.iter().filter(|process| process.pid != first) {
        // The table shows which processes have no result of a leak check, and the gate says why.
        remarks.note(Whose::Pid(process.pid), &Coverage { leak_check: None, ..process.coverage.clone() });
    }
    remarks.lines()
}

impl<'a> Row<'a> {
    fn of(process: &'a ProfiledProcess, dumps: &[(DumpName, &PathBuf)]) -> Self {
        let with_pid = dumps.iter().filter(|(name, _)| name.pid == Some(process.pid));
        let earlier = with_pid.filter(|&&(_, path)| Some(path) != process.file.as_ref());
        let mut profiles = earlier.filter_map(|(_, path)| Source::File(path.into()).load().ok()?.profiles.pop());
        // The program before an `exec` had the same pid.
        let first = profiles.find(|profile| profile.origin.started == process.started);
        let totals = process.in_use.zip(first.and_then(|profile| Total::named(&profile, types::INUSE_SPACE)));
        Self {
            process,
            growth: totals.map(|(left, first)| left.value().saturating_sub(first.value())),
            growth_variance: totals.and_then(|(left, first)| left.variance_since(first)),
        }
    }

    fn measure(&self) -> Measure {
        Measure {
            name: String::new(),
            unit: "bytes".into(),
            estimated: self.process.coverage.estimated,
            is_change: false,
        }
    }

    fn margin(&self) -> Option<String> {
        self.measure().notable_margin(self.growth?, self.growth_variance)
    }

    fn cells(&self) -> [String; 9] {
        let (process, measure) = (self.process, self.measure());
        let [lost, in_use, peak, allocated] =
            [process.lost, process.in_use.map(Total::value), process.peak, process.allocated]
                .map(|figure| figure.map_or("?".into(), |figure| measure.show(figure)));
        let growth = self.growth.map_or("-".into(), |growth| measure.show_change(growth));
        let (margin, title) = (self.margin().unwrap_or_default(), brief(&process.title, TITLE_WIDTH));
        [process.pid.to_string(), lost, in_use, growth, margin, peak, allocated, end_word(process.end), title]
    }
}

/// The dumps that were written before their processes ended, in order. A `.heap` does not say whose it is.
fn heap_dumps(files: &[PathBuf]) -> Vec<(DumpName, &PathBuf)> {
    let is_pprof = |path: &&PathBuf| path.to_string_lossy().ends_with(PPROF);
    let named = files.iter().filter(is_pprof).filter_map(|path| Some((DumpName::of(path)?, path)));
    let mut dumps: Vec<_> = named.filter(|(name, _)| !name.is_final).collect();
    dumps.sort_by_key(|(name, _)| name.sequence);
    dumps
}

fn end_word(end: EndState) -> String {
    match end {
        EndState::Exited => "exited".into(),
        EndState::Killed(signal) => signal.map_or("killed".into(), signals::name),
        EndState::Running => "running".into(),
    }
}
