//! The leak summary, which the library prints at exit and `heapprof run` after a crash.

mod checked;
mod interpreters;

pub use interpreters::is_interpreter;

use crate::units::{bytes, counted, printable, tilde};
use crate::{LeakCheckShortfall, LocationId, Profile, Sample, base_name, types};

/// What starts each line that heapprof prints beside a program's own output.
pub const LINE_PREFIX: &str = "<heapprof>: ";

/// Printed stacks stop here.
pub const FRAMES_SHOWN: usize = 8;

/// What the summary says besides the profile's own figures.
pub struct Options<'a> {
    /// How many stacks to show.
    pub top: usize,
    /// How the process ended, as in "exited".
    pub ending: &'a str,
    /// The file to send the reader to.
    pub detail: Option<&'a str>,
}

/// The bytes and blocks of one stack, under some pair of sample types.
pub struct Holding<'a> {
    pub bytes: i64,
    pub objects: i64,
    pub sample: &'a Sample,
}

/// The stacks that have anything under the given types, largest first.
pub fn holdings<'a>(profile: &'a Profile, space_type: &str, objects_type: &str) -> Vec<Holding<'a>> {
    let Some((space, objects)) = profile.column(space_type).zip(profile.column(objects_type)) else {
        return Vec::new();
    };
    let holding = |sample: &'a Sample| Holding { bytes: sample.values[space], objects: sample.values[objects], sample };
    let mut held: Vec<_> = profile.samples.iter().map(holding).filter(|h| h.bytes > 0 || h.objects > 0).collect();
    held.sort_by_key(|holding| std::cmp::Reverse((holding.bytes, holding.objects)));
    held
}

/// The stacks that the `Leak summary:` line counts, largest first.
pub fn leaks(profile: &Profile) -> Vec<Holding<'_>> {
    match checked::is_checked(profile) {
        true => holdings(profile, types::LOST_SPACE, types::LOST_OBJECTS),
        false => holdings(profile, types::INUSE_SPACE, types::INUSE_OBJECTS),
    }
}

/// The locations that a summary of `top` stacks prints, which are the only ones worth reading DWARF for.
pub fn printed_locations(profile: &Profile, top: usize) -> Vec<LocationId> {
    let shown = if checked::is_checked(profile) { checked::shown(profile, top) } else { leaks(profile) };
    shown.iter().take(top).flat_map(|leak| shown_stack(profile, leak.sample).into_iter().take(FRAMES_SHOWN)).collect()
}

/// The summary's lines, without [`LINE_PREFIX`].
pub fn lines(profile: &Profile, options: &Options) -> Vec<String> {
    let process = process_name(profile);
    if let Some(reason) = &profile.coverage.unfollowed {
        return vec![format!("No leak summary: the heap of {process} was not profiled: {}", printable(reason))];
    }
    let leaks = leaks(profile);
    let mut lines = vec![headline(profile, &leaks)];
    if checked::is_checked(profile) {
        lines.extend(checked::lines(profile, options));
    } else {
        if !leaks.is_empty() {
            let was_asked = matches!(profile.coverage.leak_check, Some(LeakCheckShortfall::NoResult(_)));
            let advice = if was_asked { "" } else { "; leak_check:true shows what is lost" };
            lines.push(format!("Still allocated when {process} {}{advice}", options.ending));
        } else if profile.coverage.estimated {
            lines.push("Sampling can miss small leaks; lg_prof_sample:0 records every allocation".into());
        }
        lines.extend(leaks.iter().take(options.top).flat_map(|leak| stack_lines(profile, leak, "")));
    }
    lines.extend(profile.coverage.warnings().iter().map(|warning| printable(warning).into_owned()));
    lines.extend(profile.coverage.partial_note().or_else(|| resident_elsewhere(profile)));
    if let Some(detail) = options.detail.filter(|_| !leaks.is_empty()) {
        lines.push(format!("Run `heapprof top {}` for leak detail", shell_word(detail)));
    }
    lines
}

/// A stack's figures, then `remark`, and its frames.
fn stack_lines(profile: &Profile, leak: &Holding, remark: &str) -> Vec<String> {
    let about = tilde(profile.coverage.estimated);
    let figures =
        format!("  {about}{} in {about}{}{remark}", counted(leak.bytes, "byte"), counted(leak.objects, "object"));
    let frames = frame_names(profile, leak.sample, FRAMES_SHOWN).into_iter().map(|frame| format!("      {frame}"));
    [figures].into_iter().chain(frames).collect()
}

fn headline(profile: &Profile, leaks: &[Holding]) -> String {
    let sum = |part: fn(&Holding) -> i64| leaks.iter().map(part).fold(0, i64::saturating_add);
    let is_lower_bound = matches!(profile.coverage.leak_check, Some(LeakCheckShortfall::LowerBound(_)));
    let about = if is_lower_bound { ">= " } else { tilde(profile.coverage.estimated) };
    let at_least = if is_lower_bound || profile.coverage.estimated { ">= " } else { "" };
    format!(
        "Leak summary: {about}{}, {about}{}, {at_least}{}",
        counted(sum(|leak| leak.bytes), "byte"),
        counted(sum(|leak| leak.objects), "object"),
        counted(leaks.len() as i64, "context"),
    )
}

/// `app (pid 7693)`.
pub fn process_name(profile: &Profile) -> String {
    let program = printable(profile.mappings.first().map_or("the program", |executable| executable.file_name()));
    match profile.origin.pid {
        Some(pid) => format!("{program} (pid {pid})"),
        None => program.into_owned(),
    }
}

fn is_interpreted(profile: &Profile, id: LocationId) -> bool {
    profile[id].address == 0 && profile[id].lines.iter().any(|line| line.number != 0)
}

/// The stack without the interpreter's own code, if it has the frames that this code was running.
fn shown_stack(profile: &Profile, sample: &Sample) -> Vec<LocationId> {
    let mut stack = sample.stack.clone();
    if stack.iter().any(|&id| is_interpreted(profile, id)) {
        // What lies outside the script is only the start of a process or a thread.
        stack.truncate(stack.iter().rposition(|&id| is_interpreted(profile, id)).map_or(0, |last| last + 1));
        stack.retain(|&id| !profile.mapping_of(id).is_some_and(|mapping| is_interpreter(mapping.file_name())));
    }
    stack
}

/// One line for each frame, inlined ones too, down to `main` or `limit` frames. A script's line is always among them.
pub fn frame_names(profile: &Profile, sample: &Sample, limit: usize) -> Vec<String> {
    let mut frames = Vec::new();
    let stack = shown_stack(profile, sample);
    let first_interpreted = stack.iter().position(|&id| is_interpreted(profile, id));
    for (depth, &id) in stack.iter().enumerate() {
        if first_interpreted == Some(depth) && frames.len() > limit / 2 + 1 {
            frames.truncate(limit / 2);
            frames.push("...".into());
        }
        if profile[id].lines.is_empty() {
            frames.push(profile.place_of(id));
        }
        for line in &profile[id].lines {
            let function = &profile[line.function];
            frames.push(match (function.file.as_str(), line.number) {
                ("", _) | (_, 0) if profile[id].address != 0 => {
                    format!("{} in {}", function.name, profile.place_of(id))
                }
                ("", _) | (_, 0) => function.name.clone(),
                (file, number) => format!("{} at {}:{number}", function.name, base_name(file)),
            });
        }
        let is_main = profile[id].address != 0 && profile.outer_function(id).is_some_and(|outer| outer.name == "main");
        if (frames.len() > limit || is_main) && first_interpreted.is_none_or(|first| first <= depth) {
            break;
        }
    }
    if frames.len() > limit {
        frames.truncate(limit);
        frames.push("...".into());
    }
    frames.iter().map(|frame| printable(frame).into_owned()).collect()
}

/// Whether most of a large resident size lies outside live blocks.
pub fn is_mostly_elsewhere(resident: i64, live: i64) -> bool {
    const LARGE: i64 = 64 << 20;
    resident >= LARGE && live < resident / 2
}

/// A line for when [`is_mostly_elsewhere`] holds.
fn resident_elsewhere(profile: &Profile) -> Option<String> {
    let resident = i64::try_from(profile.origin.resident_bytes?).ok()?;
    let live = profile.total(profile.column(types::INUSE_SPACE)?);
    if !is_mostly_elsewhere(resident, live) || profile.coverage.dropped_samples > 0 || profile.origin.resident_is_old {
        return None;
    }
    let free = profile.origin.allocator_free_bytes.filter(|&free| free >= resident as u64 / 10);
    let free = free.map(|free| format!(" (the allocator holds {} free)", bytes(free as i64))).unwrap_or_default();
    Some(format!(
        "Resident size is {}, of which live blocks are {}{}: the rest is not a malloc leak{free}",
        bytes(resident),
        tilde(profile.coverage.estimated),
        bytes(live),
    ))
}

/// `word`, quoted if a shell would otherwise split or expand it.
pub fn shell_word(word: &str) -> String {
    let word = printable(word);
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+:@%,=".contains(c)) {
        return word.into_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
