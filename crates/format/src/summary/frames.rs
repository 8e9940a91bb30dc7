//! Choosing the frames of a stack that are worth printing, and giving each its line of text.

use std::fmt;

use super::interpreters::is_interpreter;
use crate::units::printable;
use crate::{Function, Line, LocationId, Profile, Sample, base_name};

/// The most frames that the summary prints of one stack.
pub const FRAMES_SHOWN: usize = 8;

/// One line of a printed stack. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShownFrame {
    /// A function and its place in the source.
    Source { function: String, file: String, line: u32 },
    /// A function that has no line, and its place as `module+0xoffset`.
    Code { function: String, place: String },
    /// A function without a place, or a place without a function.
    Bare(String),
    /// Stands for frames that were left out.
    Ellipsis,
}

impl fmt::Display for ShownFrame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source { function, file, line } => write!(out, "{function} at {file}:{line}"),
            Self::Code { function, place } => write!(out, "{function} in {place}"),
            Self::Bare(text) => out.write_str(text),
            Self::Ellipsis => out.write_str("..."),
        }
    }
}

/// The text of each of [`shown_frames`].
pub fn frame_names(profile: &Profile, sample: &Sample, limit: usize) -> Vec<String> {
    shown_frames(profile, sample, limit).iter().map(ShownFrame::to_string).collect()
}

/// Each frame, inlined ones too, down to `main` or `limit` frames. A script's line is always among them.
pub fn shown_frames(profile: &Profile, sample: &Sample, limit: usize) -> Vec<ShownFrame> {
    let mut frames = Vec::new();
    let stack = shown_stack(profile, sample.stack.clone());
    let script_depth = stack.iter().position(|&id| profile.is_script_line(id));
    for (depth, &id) in stack.iter().enumerate() {
        // The native frames inside the script get half of the lines, so that the script's own still fit.
        if script_depth == Some(depth) && frames.len() > limit / 2 + 1 {
            frames.truncate(limit / 2);
            frames.push(ShownFrame::Ellipsis);
        }
        if profile[id].lines.is_empty() {
            frames.push(ShownFrame::Bare(printable(&profile.place_of(id)).into()));
        }
        frames.extend(profile[id].lines.iter().map(|line| named_frame(profile, id, line)));

        let is_script_ahead = script_depth.is_some_and(|script_depth| script_depth > depth);
        if (frames.len() > limit || is_native_main(profile, id)) && !is_script_ahead {
            break;
        }
    }
    if frames.len() > limit {
        frames.truncate(limit);
        frames.push(ShownFrame::Ellipsis);
    }
    frames
}

/// Leaves the interpreter's own code out of a stack that has a script's frames.
pub(super) fn shown_stack(profile: &Profile, mut stack: Vec<LocationId>) -> Vec<LocationId> {
    if let Some(outermost) = stack.iter().rposition(|&id| profile.is_script_line(id)) {
        // What lies outside the script is only the start of a process or a thread.
        stack.truncate(outermost + 1);
        stack.retain(|&id| !profile.mapping_of(id).is_some_and(|mapping| is_interpreter(mapping.file_name())));
    }
    stack
}

/// The function with as much of its place as is known.
fn named_frame(profile: &Profile, location: LocationId, line: &Line) -> ShownFrame {
    let Function { name, file, .. } = &profile[line.function];
    let function = printable(name).into();
    if !file.is_empty() && line.number != 0 {
        ShownFrame::Source { function, file: printable(base_name(file)).into(), line: line.number }
    } else if profile[location].address != 0 {
        ShownFrame::Code { function, place: printable(&profile.place_of(location)).into() }
    } else {
        ShownFrame::Bare(function)
    }
}

fn is_native_main(profile: &Profile, id: LocationId) -> bool {
    profile[id].address != 0 && profile.outer_function(id).is_some_and(|function| function.name == "main")
}
