//! Lays a reading out as lines of text.

use std::cmp::Reverse;
use std::time::Duration;

use heapprof_format::own_code::OwnCode;
use heapprof_format::summary::{ShownFrame, process_name, shown_frames, shown_from_own_frame};
use heapprof_format::units::{bytes, printable, tilde};
use heapprof_format::{Profile, Sample, types};

use super::tracker::{HeapFigures, Reading, Tracker};
use crate::process::live::{NO_CPU, Sampling};
use crate::render::terminal::bar;

/// How many frames of the selected stack are shown below the table.
const DETAIL_LINES: usize = 8;

/// What the table ranks by.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    Live,
    Growth,
    Rate,
    Cpu,
}

/// What the user has chosen to see, and the size of the screen.
pub struct Layout {
    pub order: Order,
    /// The row whose stack is shown in full, or `None` if there is no keyboard to select one.
    pub selected: Option<usize>,
    pub width: usize,
    pub height: usize,
}

pub struct Line {
    pub text: String,
    pub is_selected: bool,
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { text, is_selected: false }
    }
}

/// One row of the table: its formatted figures, and the sample whose stack follows them.
struct Row<'a> {
    figures: String,
    profile: &'a Profile,
    sample: &'a Sample,
}

/// Returns at most `layout.height` lines. If the selected row no longer exists, this selects the last one.
pub fn lay_out(tracker: &Tracker, layout: &mut Layout) -> Vec<Line> {
    let reading = &tracker.reading;
    let mut lines: Vec<Line> = heading(tracker, layout.width).into_iter().map(Line::from).collect();
    let has_detail = layout.selected.is_some() && layout.height >= lines.len() + 2 * DETAIL_LINES;
    let detail_height = if has_detail { DETAIL_LINES + 1 } else { 0 };
    let room = layout.height.saturating_sub(lines.len() + 1 + detail_height);
    let (titles, rows) =
        if layout.order == Order::Cpu { cpu_table(reading, room) } else { heap_table(reading, layout.order, room) };
    layout.selected = layout.selected.map(|selected| selected.min(rows.len().saturating_sub(1)));

    // A row of CPU time is about its innermost function, whoever wrote that.
    let own_code = (layout.order != Order::Cpu).then(|| OwnCode::of(&reading.heap));
    let frames_of = |row: &Row, limit| match &own_code {
        Some(own_code) => shown_from_own_frame(row.profile, own_code, row.sample, limit),
        None => shown_frames(row.profile, row.sample, limit),
    };
    lines.push(titles.into());
    for (index, row) in rows.iter().enumerate() {
        let brief_frames: Vec<_> = frames_of(row, DETAIL_LINES).iter().filter_map(brief).collect();
        let text = format!("{}  {}", row.figures, brief_frames.join(" < "));
        lines.push(Line { text, is_selected: layout.selected == Some(index) });
    }
    if let Some(row) = layout.selected.and_then(|selected| rows.get(selected)).filter(|_| has_detail) {
        lines.push(String::new().into());
        let frames = frames_of(row, (layout.height - lines.len()).saturating_sub(2));
        lines.extend(frames.iter().map(|frame| format!("    {frame}").into()));
    }
    lines.truncate(layout.height);
    lines
}

/// Drops the `in module+offset` after a frame's name, and what the own frame calls, so that more callers fit in a row.
fn brief(frame: &ShownFrame) -> Option<String> {
    match frame {
        ShownFrame::Code { function, .. } => Some(function.clone()),
        ShownFrame::Called(_) => None,
        other => Some(other.to_string()),
    }
}

fn heading(tracker: &Tracker, width: usize) -> Vec<String> {
    let Reading { heap, total, cpu, sampling, .. } = &tracker.reading;
    let about = |figure| with_tilde(heap, figure);
    let sampling = match sampling {
        Sampling::Off => format!("sampling is off: `heapprof ctl {} on` starts it", tracker.process.pid()),
        Sampling::On | Sampling::Until(_) => "sampling is on".into(),
    };
    let peak = heap.column(types::PEAK_SPACE).map_or(0, |column| heap.total(column)).max(total.live);
    let age = humantime::format_duration(Duration::from_secs(tracker.baseline_age().as_secs_f64().round() as u64));
    let resident = heap.origin.resident_bytes.map_or("unknown".into(), |resident| bytes(resident as i64));
    let cpu = cpu.as_ref().map(|(_, rows)| rows.iter().fold(0.0, |sum, row| sum + row.share));
    let cpu = cpu.map(|share| format!("   CPU {:.0}%", share * 100.0)).unwrap_or_default();

    let mut lines = vec![format!("{}   {sampling}", process_name(heap))];
    if heap.coverage.unfollowed.is_some() {
        lines.push(format!("Resident {resident}{cpu}"));
    } else {
        let (live, growth) = (about(bytes(total.live)), about(signed(total.growth)));
        lines.push(format!("Live {live} ({growth} in {age})   Peak {}", about(bytes(peak))));
        lines.push(format!("Allocating {}   Resident {resident}{cpu}", rate(heap, total)));
        lines.push(sparkline(tracker, width));
    }
    lines.extend(heap.coverage.partial_note());
    let warnings = heap.coverage.warnings().into_iter().chain(tracker.warnings.last().cloned());
    lines.extend(warnings.map(|warning| printable(&warning).into_owned()));
    lines.push(String::new());
    lines
}

fn heap_table(reading: &Reading, order: Order, room: usize) -> (String, Vec<Row<'_>>) {
    let profile = &reading.heap;
    let mut ranked: Vec<_> = reading.stacks.iter().zip(&profile.samples).collect();
    ranked.retain(|(stack, _)| stack.live != 0 || stack.growth != 0 || stack.rate.is_some_and(|rate| rate != 0));
    ranked.sort_by_key(|(stack, _)| match order {
        Order::Growth => Reverse((stack.growth, stack.live)),
        Order::Rate => Reverse((stack.rate.unwrap_or(0), stack.live)),
        Order::Live | Order::Cpu => Reverse((stack.live, stack.growth)),
    });
    let columns = |[live, growth, rate]: [String; 3]| format!("{live:>11} {growth:>12} {rate:>13}");
    let row = |(stack, sample): (&HeapFigures, _)| {
        let [live, growth] = [bytes(stack.live), signed(stack.growth)].map(|figure| with_tilde(profile, figure));
        Row { figures: columns([live, growth, rate(profile, stack)]), profile, sample }
    };
    let titles = [(Order::Live, "LIVE"), (Order::Growth, "GROWTH"), (Order::Rate, "ALLOCATING")];
    let titles = titles.map(|(of, title)| format!("{}{title}", if of == order { "*" } else { "" }));
    (columns(titles) + "  STACK", ranked.into_iter().take(room).map(row).collect())
}

fn cpu_table(reading: &Reading, room: usize) -> (String, Vec<Row<'_>>) {
    if !reading.samples_cpu() {
        return (NO_CPU.into(), Vec::new());
    }
    let rows = reading.cpu.iter().flat_map(|(profile, rows)| {
        rows.iter().map(move |row| Row {
            figures: format!("{:>6.1}%", row.share * 100.0),
            profile,
            sample: &profile.samples[row.sample],
        })
    });
    ("   *CPU  FUNCTION, WITH ITS MOST FREQUENT STACK".into(), rows.take(room).collect())
}

/// Marks a figure as an estimate, if the profile's figures are.
fn with_tilde(profile: &Profile, figure: String) -> String {
    format!("{}{figure}", tilde(profile.coverage.estimated))
}

fn signed(count: i64) -> String {
    format!("{}{}", if count > 0 { "+" } else { "" }, bytes(count))
}

fn rate(profile: &Profile, figures: &HeapFigures) -> String {
    figures.rate.map_or("-".into(), |rate| with_tilde(profile, bytes(rate)) + "/s")
}

/// Draws the live bytes at each reading, on a scale from zero to the highest that is shown.
fn sparkline(tracker: &Tracker, width: usize) -> String {
    let shown = tracker.history.iter().skip(tracker.history.len().saturating_sub(width));
    let highest = shown.clone().copied().max().unwrap_or(0).max(1);
    shown.map(|&live| bar(live as f64 / highest as f64)).collect()
}
