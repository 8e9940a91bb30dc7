//! Choosing the frames of a stack that are worth printing, and giving each its line of text.

use super::interpreters::is_interpreter;
use crate::units::printable;
use crate::{Line, LocationId, Profile, Sample, base_name};

/// The most frames that the summary prints of one stack.
pub const FRAMES_SHOWN: usize = 8;

/// Stands for frames that were left out.
const ELLIPSIS: &str = "...";

/// One line for each frame, inlined ones too, down to `main` or `limit` frames. A script's line is always among them.
pub fn frame_names(profile: &Profile, sample: &Sample, limit: usize) -> Vec<String> {
    let mut frames = Vec::new();
    let stack = shown_stack(profile, sample);
    let script_depth = stack.iter().position(|&id| is_script_line(profile, id));
    for (depth, &id) in stack.iter().enumerate() {
        // The native frames inside the script get half of the lines, so that the script's own still fit.
        if script_depth == Some(depth) && frames.len() > limit / 2 + 1 {
            frames.truncate(limit / 2);
            frames.push(ELLIPSIS.into());
        }
        if profile[id].lines.is_empty() {
            frames.push(profile.place_of(id));
        }
        frames.extend(profile[id].lines.iter().map(|line| frame_name(profile, id, line)));

        let is_script_ahead = script_depth.is_some_and(|script_depth| script_depth > depth);
        if (frames.len() > limit || is_native_main(profile, id)) && !is_script_ahead {
            break;
        }
    }
    if frames.len() > limit {
        frames.truncate(limit);
        frames.push(ELLIPSIS.into());
    }
    frames.iter().map(|frame| printable(frame).into_owned()).collect()
}

/// The sample's stack. If it has a script's frames, the interpreter's own code is left out.
pub(super) fn shown_stack(profile: &Profile, sample: &Sample) -> Vec<LocationId> {
    let mut stack = sample.stack.clone();
    if let Some(outermost) = stack.iter().rposition(|&id| is_script_line(profile, id)) {
        // What lies outside the script is only the start of a process or a thread.
        stack.truncate(outermost + 1);
        stack.retain(|&id| !profile.mapping_of(id).is_some_and(|mapping| is_interpreter(mapping.file_name())));
    }
    stack
}

/// `name at file:line`, or as much of that as is known.
fn frame_name(profile: &Profile, location: LocationId, line: &Line) -> String {
    let function = &profile[line.function];
    if !function.file.is_empty() && line.number != 0 {
        format!("{} at {}:{}", function.name, base_name(&function.file), line.number)
    } else if profile[location].address != 0 {
        format!("{} in {}", function.name, profile.place_of(location))
    } else {
        function.name.clone()
    }
}

/// An interpreter's frames have no address, and those of its built-in methods have no line either.
fn is_script_line(profile: &Profile, id: LocationId) -> bool {
    profile[id].address == 0 && profile[id].lines.iter().any(|line| line.number != 0)
}

fn is_native_main(profile: &Profile, id: LocationId) -> bool {
    profile[id].address != 0 && profile.outer_function(id).is_some_and(|function| function.name == "main")
}
