//! Draws flame graphs, as SVG and as folded text. The outermost frames are at the top, where a viewer starts.

use std::fmt::Write;

use heapprof_format::units::{MILLIONTHS, decimal, printable, shortened};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::palette::{self, GROWTH, Palette, SHRINKAGE};
use super::text::{markup, short_form, without_arguments, wrapped};
use super::{packed_paths, script};
use crate::analysis::{Figures, Name, add, percent, sum};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW_HEIGHT: usize = 17;
const CHARACTER_WIDTH: f64 = 6.7;
const HEADING_CHARACTERS: usize = 150;
const NOTE_CHARACTERS: usize = ((WIDTH - 2.0 * MARGIN) / CHARACTER_WIDTH) as usize;

/// The width is in pixels. A narrower box could not be clicked on, and thousands of them would make the file slow to show.
const MIN_BOX_WIDTH: f64 = 0.15;

/// Of more boxes than this, the narrowest are left out.
const MAX_BOXES: usize = 10_000;

const MODULES: [&str; 3] = [include_str!("matching.js"), include_str!("packed_paths.js"), include_str!("flame.js")];

const STYLE: &str = "g, #reset { cursor: pointer } g:hover rect { stroke: #222 } .own { font-weight: bold } \
    .searching g:not(.found) { fill-opacity: 0.45 } #reset { fill: #1a5fd0; text-decoration: underline } \
    #search { box-sizing: border-box; width: 100%; height: 100%; font: inherit }";

/// The colour of what a search finds. In a change a box keeps its own, which tells growth from shrinkage.
const FOUND: [u8; 3] = [168, 102, 240];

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
    let Figures { stacks, measure, .. } = figures;
    let paths = figures.paths();
    let boxes = boxes(&paths);
    let whole = boxes[0].size;
    let (data, name_indices) = script_data(figures, &paths);
    let (mut svg, top) = heading(figures, &boxes);

    let (sites, palette) = (stacks.site_of_each_label(), Palette::new(stacks));
    let scale = (WIDTH - 2.0 * MARGIN) / whole.max(1) as f64;
    for shown in boxes.iter().filter(|_| whole > 0) {
        let name = shown.name.map_or("all", |name| &stacks[name]);
        let site = shown.name.and_then(|name| sites[name.0 as usize]);
        let fill = match &site {
            Some(site) if !measure.is_change => palette.colour_of(site),
            _ => palette::of_change(if measure.is_change { shown.net } else { 0 }, shown.size),
        };
        let class = if site.is_some_and(|site| palette.stands_out(&site)) { r#" class="own""# } else { "" };
        let index = shown.name.map(|name| format!(r#" data-name="{}""#, name_indices[&name])).unwrap_or_default();
        let x = MARGIN + shown.start as f64 * scale;
        let y = top + ROW_HEIGHT * shown.depth;
        let width = shown.size as f64 * scale;
        let room = ((width - 5.0) / CHARACTER_WIDTH) as usize;
        let label = if room < 3 { String::new() } else { shortened(&without_arguments(name), room) };
        _ = writeln!(
            svg,
            r#"<g{index}{class}><title>{} ({}, {})</title><rect x="{x:.3}" y="{y}" width="{width:.3}" height="{}" rx="2" fill="{fill}"/><text x="{:.1}" y="{}">{}</text></g>"#,
            markup(name),
            markup(&measure.show(shown.net)),
            percent(shown.size, whole),
            ROW_HEIGHT - 1,
            x + 3.0,
            y + 12,
            markup(&label),
        );
    }
    _ = writeln!(svg, r#"<script id="data" type="application/json">{}</script>"#, script::embedded_json(&data));
    _ = write!(svg, "<script><![CDATA[\n{}]]></script>\n</svg>\n", script::bundle(&MODULES));
    svg
}

/// Writes all that comes before the boxes, and returns it with its height in the picture.
fn heading(figures: &Figures, boxes: &[FlameBox]) -> (String, usize) {
    let is_change = figures.measure.is_change;
    let mut notes = figures.subject.warnings.clone();
    if is_change {
        notes.push("Red grew and blue shrank. A width is the amount that changed.".into());
    }
    if boxes[0].size == 0 {
        notes.push("There is nothing to show.".into());
    }
    let notes: Vec<_> = notes.iter().flat_map(|note| wrapped(note, NOTE_CHARACTERS)).collect();

    let controls = 30 + ROW_HEIGHT * notes.len();
    let (baseline, strip, top) = (controls + 15, controls + 28, controls + 32);
    let height = top + ROW_HEIGHT * (boxes.iter().map(|shown| shown.depth).max().unwrap_or(0) + 1) + 10;
    let found_style =
        if is_change { String::new() } else { format!(" .found rect {{ fill: {} }}", palette::tint(FOUND, 0.6)) };
    let [above_zero, below_zero] =
        [if is_change { GROWTH } else { FOUND }, SHRINKAGE].map(|ink| palette::tint(ink, 1.0));
    // Without a title of its own, Chromium searches the whole picture for one at each box.
    let mut svg = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11">
<title>Flame graph</title>
<style>{STYLE}{found_style}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="{MARGIN}" y="22" font-size="13" font-weight="bold">{}</text>
<foreignObject id="search-place" x="{MARGIN}" y="{controls}" width="320" height="22"/>
<text id="found" x="340" y="{baseline}"></text>
<text id="reset" x="{}" y="{baseline}" text-anchor="end"></text>
<path id="found-above-zero" transform="translate(0 {strip})" stroke="{above_zero}" stroke-width="5"/>
<path id="found-below-zero" transform="translate(0 {strip})" stroke="{below_zero}" stroke-width="5"/>
"#,
        markup(&shortened(&figures.headline(), HEADING_CHARACTERS)),
        WIDTH - MARGIN,
    );
    for (row, note) in notes.iter().enumerate() {
        _ = writeln!(svg, r#"<text x="{MARGIN}" y="{}">{}</text>"#, 40 + ROW_HEIGHT * row, markup(note));
    }
    (svg, top)
}

/// Returns all the stacks in the form that flame.js reads, and the index that each name has there. A search needs those
/// too that are too narrow to be drawn.
fn script_data(figures: &Figures, paths: &[(Vec<Name>, i64)]) -> (Value, FxHashMap<Name, u32>) {
    let (mut names, mut indices) = (Vec::new(), FxHashMap::default());
    let mut index_of = |&name: &Name| {
        *indices.entry(name).or_insert_with(|| {
            names.push(json!([printable(&figures.stacks[name]), short_form(&figures.stacks[name])]));
            names.len() as u32 - 1
        })
    };
    let packed = packed_paths::pack(paths.iter().map(|(path, _)| path.iter().map(&mut index_of).collect()));
    let values: Vec<_> = paths.iter().map(|(_, value)| value.to_string()).collect();
    let data = json!({
        "names": names,
        "paths": packed,
        "values": values.join(" "),
        "isChange": figures.measure.is_change,
        "characterWidth": CHARACTER_WIDTH,
    });
    (data, indices)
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
