//! The table with which a report on many processes opens.

use std::cmp::Reverse;
use std::io::{self, Write};

use heapprof_format::base_name;
use heapprof_format::units::{bytes, shortened};

use super::terminal::{Colour, Painter};
use crate::analysis::{Measure, ProcessRow};
use crate::profiles::source::ProcessState;
use crate::util::remarks::join_with_and;

/// A report's table has at most this many rows below its heading.
const ROWS: usize = 12;
const TITLE_WIDTH: usize = 64;

/// How many processes are named as the holders of one function.
const HOLDERS_NAMED: usize = 3;

/// Prints the table, where the largest functions are, and an empty line. For one process it prints nothing.
pub fn print(out: &mut impl Write, rows: &[ProcessRow], measure: &Measure) -> io::Result<()> {
    let lines = lines(rows, measure, ROWS);
    let Some((heading, body)) = lines.split_first() else { return Ok(()) };
    writeln!(out, "{}", Painter::for_stdout().paint(Colour::Dim, heading))?;
    for line in body.iter().chain(&holder_lines(rows)) {
        writeln!(out, "{line}")?;
    }
    writeln!(out)
}

/// Says where each of the largest functions is, as in `parse is in pid 7 (80%) and pid 9 (20%)`.
fn holder_lines(rows: &[ProcessRow]) -> Vec<String> {
    let line = |(rank, (function, _)): (usize, &(String, u64))| {
        let parts = rows.iter().map(|row| (row.parts_of_largest[rank].1, row.pid)).filter(|&(part, _)| part > 0);
        let mut parts: Vec<_> = parts.map(|(part, pid)| Some((Reverse(part), pid?))).collect::<Option<_>>()?;
        parts.sort_unstable();
        let whole: f64 = parts.iter().map(|&(Reverse(part), _)| part as f64).sum();
        let word = |&(Reverse(part), pid): &(Reverse<u64>, u32)| match parts.len() {
            1 => format!("pid {pid}"),
            _ => format!("pid {pid} ({:.0}%)", 100.0 * part as f64 / whole),
        };
        let mut words: Vec<_> = parts.iter().take(HOLDERS_NAMED).map(word).collect();
        words.extend((parts.len() > HOLDERS_NAMED).then(|| format!("{} more", parts.len() - HOLDERS_NAMED)));
        (!words.is_empty()).then(|| format!("{} is in {}", shortened(function, TITLE_WIDTH), join_with_and(&words)))
    };
    rows[0].parts_of_largest.iter().enumerate().filter_map(line).collect()
}

/// Returns the heading and at most `limit` rows, or nothing for one process. The processes that grew most come first,
/// and then the largest. The last row sums those that do not fit.
pub fn lines(rows: &[ProcessRow], measure: &Measure, limit: usize) -> Vec<String> {
    if rows.len() < 2 {
        return Vec::new();
    }
    let mut ranked: Vec<_> = rows.iter().collect();
    ranked.sort_by_key(|row| (Reverse((row.change.unwrap_or(0).max(0), row.size)), row.pid));
    let (shown, rest) = ranked.split_at(if rows.len() > limit { limit.saturating_sub(1) } else { rows.len() });

    let mut cells = vec![["pid", "state", "size", "growth", "margin", "resident", "title"].map(String::from)];
    for row in shown {
        let pid = row.pid.map_or("?".into(), |pid| pid.to_string());
        let [size, growth, margin, resident] = summed_figures(&[row], measure);
        cells.push([pid, row.state.name().into(), size, growth, margin, resident, brief(&row.title, TITLE_WIDTH)]);
    }
    if !rest.is_empty() {
        let [size, growth, margin, resident] = summed_figures(rest, measure);
        cells.push([String::new(), String::new(), size, growth, margin, resident, count_by_state(rest)]);
    }

    let has_growth = rows.iter().any(|row| row.change.is_some());
    let has_margin = cells[1..].iter().any(|[_, _, _, _, margin, ..]| !margin.is_empty());
    let line = |[pid, state, size, growth, margin, resident, title]: [String; 7]| {
        let growth = if has_growth { format!(" {growth:>12}") } else { String::new() };
        let margin = if has_margin { format!(" {margin:>11}") } else { String::new() };
        format!("{pid:>8}  {state:<7} {size:>12}{growth}{margin} {resident:>11}  {title}")
    };
    cells.into_iter().map(line).collect()
}

/// Shortens a title or a command line: a program loses its folder, and the rest is cut to fit.
pub fn brief(title: &str, width: usize) -> String {
    // A title such as `worker/3` has a slash too, and needs what is before it.
    let is_path = |word: &&str| ["/", "./", "../"].iter().any(|start| word.starts_with(start));
    let program = title.split(' ').next().filter(is_path).unwrap_or_default();
    shortened(&title[program.len() - base_name(program).len()..], width)
}

/// Formats the size, the growth, its margin if that is notable, and the resident size of the rows together.
fn summed_figures(rows: &[&ProcessRow], measure: &Measure) -> [String; 4] {
    let estimated = rows.iter().any(|row| row.is_estimated);
    let measure = Measure { name: String::new(), unit: measure.unit.clone(), estimated, is_change: false };
    let sum_of_all = |figure: fn(&ProcessRow) -> Option<i64>| {
        rows.iter().try_fold(0_i64, |sum, row| Some(sum.saturating_add(figure(row)?)))
    };
    // A process with a single dump has not been seen to change.
    let change = rows.iter().filter_map(|row| row.change).reduce(i64::saturating_add);
    let variance = rows.iter().filter(|row| row.change.is_some()).map(|row| row.change_variance).sum();
    [
        sum_of_all(|row| row.size).map_or("?".into(), |size| measure.show(size)),
        change.map_or("-".into(), |change| measure.show_change(change)),
        change.and_then(|change| measure.notable_margin(change, variance)).unwrap_or_default(),
        sum_of_all(|row| row.resident).map_or("?".into(), bytes),
    ]
}

/// Counts rows as in `89 others: 80 running and 9 ended`.
fn count_by_state(rows: &[&ProcessRow]) -> String {
    let count = |state: ProcessState| {
        let count = rows.iter().filter(|row| row.state == state).count();
        (count > 0).then(|| format!("{count} {}", state.name()))
    };
    let states = [ProcessState::Running, ProcessState::Ended, ProcessState::Unknown];
    format!("{} others: {}", rows.len(), join_with_and(&Vec::from_iter(states.into_iter().filter_map(count))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_loses_only_a_folder_and_stays_text() {
        let titles = ["/usr/bin/ruby /srv/app.rb", "./app", "worker/3", "w\x1b[2J\n1"];
        assert_eq!(titles.map(|title| brief(title, 64)), ["ruby /srv/app.rb", "app", "worker/3", r"w\u{1b}[2J\n1"]);
    }
}
