//! Draws flame graphs, as SVG and as folded text. The outermost frames are at the top, where a viewer starts.

use std::fmt::Write;

use heapprof_format::units::{MILLIONTHS, decimal, printable, shortened};

use super::palette;
use super::text::{markup, without_arguments};
use crate::analysis::{Figures, Name, add, percent, sum};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW_HEIGHT: usize = 17;
const CHARACTER_WIDTH: f64 = 6.7;
const HEADING_CHARACTERS: usize = 135;

/// The width is in pixels. A narrower box could not be clicked on, and thousands of them would make the file slow to show.
const MIN_BOX_WIDTH: f64 = 0.15;

/// Of more boxes than this, the narrowest are left out.
const MAX_BOXES: usize = 10_000;

const SCRIPT: &str = include_str!("flame.js");

/// One box of the graph: a frame, under one particular chain of callers.
struct FlameBox {
    /// The frame's label, or `None` for the root box, which stands for the whole profile.
    name: Option<Name>,
    depth: usize,
    /// The sum of the sizes to the left of the box.
    start: i64,
    /// What the width shows: the value, or with a base the sum of all growth and all shrinkage.
    size: i64,
    /// The value, in which growth and shrinkage cancel.
    net: i64,
}

/// Writes one line for each stack: its frames, outermost first and joined by semicolons, and then its value.
pub fn folded(figures: &Figures) -> String {
    let mut text = String::new();
    for (path, value) in figures.paths() {
        let names: Vec<_> = path.iter().map(|&name| printable(&figures.stacks[name]).replace(';', ":")).collect();
        let count = if figures.measure.unit == MILLIONTHS { decimal(value) } else { value.to_string() };
        _ = writeln!(text, "{} {count}", names.join(";"));
    }
    text
}

pub fn svg(figures: &Figures) -> String {
    let Figures { stacks, measure, subject, .. } = figures;
    let boxes = boxes(&figures.paths());
    let whole = boxes[0].size;
    let mut notes = subject.warnings.clone();
    if measure.is_change {
        notes.push("Red grew and blue shrank. A width is the amount that changed.".into());
    }
    if whole == 0 {
        notes.push("There is nothing to show.".into());
    }

    let top = 36 + ROW_HEIGHT * notes.len();
    let height = top + ROW_HEIGHT * (boxes.iter().map(|shown| shown.depth).max().unwrap_or(0) + 1) + 10;
    // Without a title of its own, Chromium searches the whole picture for one at each box.
    let mut svg = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11">
<title>Flame graph</title>
<style>g, #search {{ cursor: pointer }} g:hover rect {{ stroke: #222 }} .found rect {{ fill: #c9a0f5 }}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="{MARGIN}" y="22" font-size="13" font-weight="bold">{}</text>
<text id="search" x="{}" y="22" text-anchor="end"></text>
"#,
        markup(&shortened(&figures.headline(), HEADING_CHARACTERS)),
        WIDTH - MARGIN,
    );
    for (row, note) in notes.iter().enumerate() {
        _ = writeln!(svg, r#"<text x="{MARGIN}" y="{}">{}</text>"#, 40 + ROW_HEIGHT * row, markup(note));
    }

    let sites = stacks.site_of_each_label();
    let scale = (WIDTH - 2.0 * MARGIN) / whole.max(1) as f64;
    for shown in boxes.iter().filter(|_| whole > 0) {
        let name = shown.name.map_or("all", |name| &stacks[name]);
        let fill = match shown.name.and_then(|name| sites[name.0 as usize]) {
            Some(site) if !measure.is_change => palette::of_frame(stacks, &site),
            _ => palette::of_change(if measure.is_change { shown.net } else { 0 }, shown.size),
        };
        let x = MARGIN + shown.start as f64 * scale;
        let y = top + ROW_HEIGHT * shown.depth;
        let width = shown.size as f64 * scale;
        let room = ((width - 5.0) / CHARACTER_WIDTH) as usize;
        let label = if room < 3 { String::new() } else { shortened(&without_arguments(name), room) };
        _ = writeln!(
            svg,
            r#"<g><title>{} ({}, {})</title><rect x="{x:.3}" y="{y}" width="{width:.3}" height="{}" rx="2" fill="{fill}"/><text x="{:.1}" y="{}">{}</text></g>"#,
            markup(name),
            markup(&measure.show(shown.net)),
            percent(shown.size, whole),
            ROW_HEIGHT - 1,
            x + 3.0,
            y + 12,
            markup(&label),
        );
    }
    _ = write!(svg, "<script><![CDATA[\nconst characterWidth = {CHARACTER_WIDTH};\n{SCRIPT}]]></script>\n</svg>\n");
    svg
}

/// Lays out the boxes that are wide enough to draw, the root first. `paths` must be sorted, so that those that share a
/// box lie side by side.
fn boxes(paths: &[(Vec<Name>, i64)]) -> Vec<FlameBox> {
    let whole = sum(paths.iter().map(|(_, value)| value.saturating_abs()));
    let smallest = (whole as f64 * MIN_BOX_WIDTH / WIDTH) as i64;
    let net = sum(paths.iter().map(|&(_, value)| value));
    let mut done = vec![FlameBox { name: None, depth: 0, start: 0, size: whole, net }];
    // The boxes of the current path, which later paths may still widen. An empty path at the end closes them all.
    let mut open: Vec<FlameBox> = Vec::new();
    let mut start = 0;
    for (path, value) in paths.iter().chain([&(Vec::new(), 0)]) {
        let shared = open.iter().zip(path).take_while(|&(shown, &name)| shown.name == Some(name)).count();
        done.extend(open.drain(shared..).filter(|shown| shown.size >= smallest));
        let new = |depth: usize| FlameBox { name: Some(path[depth]), depth: depth + 1, start, size: 0, net: 0 };
        open.extend((shared..path.len()).map(new));
        for shown in &mut open {
            add(&mut shown.size, value.saturating_abs());
            add(&mut shown.net, *value);
        }
        add(&mut start, value.saturating_abs());
    }
    if done.len() > MAX_BOXES {
        done.sort_by_key(|shown| (std::cmp::Reverse(shown.size), shown.depth));
        done.truncate(MAX_BOXES);
    }
    done
}
