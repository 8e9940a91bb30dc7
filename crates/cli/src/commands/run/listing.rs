//! Formats the short table of a run's processes.

use std::cmp::Reverse;

use heapprof_format::base_name;
use heapprof_format::units::{bytes, printable, tilde};

use super::profiled::{EndState, ProfiledProcess};
use crate::util::signals;

const ROWS: usize = 8;
const COMMAND_WIDTH: usize = 40;

/// Returns the table's lines. The processes that lost most come first, then those that were largest at their peak.
pub fn listing(processes: &[ProfiledProcess]) -> Vec<String> {
    let mut ranked: Vec<_> = processes.iter().collect();
    ranked.sort_by_key(|process| (Reverse((process.lost.unwrap_or(0), process.peak, process.in_use)), process.pid));
    let has_lost = processes.iter().any(|process| process.lost.is_some());
    let line = |[pid, lost, in_use, peak, allocated, end, command]: [String; 7]| {
        let lost = if has_lost { format!(" {lost:>11}") } else { String::new() };
        format!("{pid:>7}{lost} {in_use:>11} {peak:>11} {allocated:>11}  {end:<7}  {command}")
    };
    let row = |process: &&ProfiledProcess| {
        let about = tilde(process.is_estimated);
        let [lost, in_use, peak, allocated] = [process.lost, process.in_use, process.peak, process.allocated]
            .map(|figure| figure.map_or("?".into(), |figure| format!("{about}{}", bytes(figure))));
        line([process.pid.to_string(), lost, in_use, peak, allocated, end_word(process.end), brief(&process.command)])
    };

    let mut lines = vec![line(["PID", "LOST", "LEFT", "PEAK", "ALLOCATED", "END", "COMMAND"].map(String::from))];
    lines.extend(ranked.iter().take(ROWS).map(row));
    if let Some(rest) = ranked.get(ROWS..).filter(|rest| !rest.is_empty()) {
        let killed = rest.iter().filter(|process| matches!(process.end, EndState::Killed(_))).count();
        let killed = if killed > 0 { format!(", {killed} of them killed") } else { String::new() };
        lines.push(format!("{:>7} and {} more{killed}", "", rest.len()));
    }
    lines
}

fn end_word(end: EndState) -> String {
    match end {
        EndState::Exited => "exited".into(),
        EndState::Killed(signal) => signal.map_or("killed".into(), signals::name),
        EndState::Running => "running".into(),
    }
}

/// Shortens a command line: the program loses its folder, and the rest is cut to fit.
fn brief(command: &str) -> String {
    let program = command.split(' ').next().unwrap_or(command);
    let command = printable(&command[program.len() - base_name(program).len()..]);
    match command.char_indices().nth(COMMAND_WIDTH) {
        Some(_) => command.chars().take(COMMAND_WIDTH - 3).chain("...".chars()).collect(),
        None => command.into_owned(),
    }
}
