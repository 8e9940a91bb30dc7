//! The `heap profile:` text of gperftools (heap, sampled heap and growth), of Go, and of our own `.heap` files.

use super::draft::Draft;
use super::sampling::{Counts, Fractions, Scaler};
use super::text::{self, TextLine, first_word};
use super::{ReadError, maps};
use crate::{Profile, types, units};

pub(super) const HEADER: &str = "heap profile:";

pub(super) fn read(text: &str) -> Result<Profile, ReadError> {
    let mut lines = text::lines(text);
    let mut last = lines.find(|line| !text::is_comment(line.text)).ok_or(ReadError::Empty)?;
    let (declared, mut scaler, cumulative) = header(last)?;
    let (is_go, is_exact) = (last.text.contains(" heap/"), last.text.ends_with("heapprofile"));

    let mut draft = Draft::default();
    let mut listed_objects = 0_i64;
    let mut go_frames = 0;
    let mut stackless_bytes = None;
    for line in lines.by_ref() {
        last = line;
        if maps::is_heading(line.text) {
            break;
        } else if let Some(comment) = line.text.trim_start().strip_prefix('#') {
            add_go_frame(&mut draft, comment, &mut go_frames).map_err(|cause| line.error(cause))?;
            continue;
        }
        let record = Counts::parse(line.text).and_then(|(counts, rest)| Some((counts, rest.strip_prefix('@')?)));
        let (counts, addresses) = record.ok_or_else(|| line.expected(&format!("{} @ addresses", Counts::SHAPE)))?;
        listed_objects = listed_objects.saturating_add(counts.in_use[0]);
        go_frames = 0;
        let values = scaler.values(counts);
        if addresses.is_empty() && line.unfinished {
            return Err(line.expected("addresses"));
        } else if addresses.is_empty() && is_go {
            stackless_bytes = Some(values[3].saturating_add(stackless_bytes.unwrap_or(0)));
            continue;
        }
        let stack = draft.return_addresses(addresses).map_err(|cause| line.error(cause))?;
        draft.add_sample(stack, values).map_err(|cause| line.error(cause))?;
    }
    // Go writes no mappings, so only the header can tell that stacks are missing.
    if !maps::is_heading(last.text) && listed_objects < declared.in_use[0] {
        let all = declared.in_use[0];
        return Err(last.error(format!("the file is cut short: it lists {listed_objects} of its {all} objects")));
    }
    let mut profile = draft.profile;
    maps::read(lines, &mut profile)?;
    scaler.describe(&mut profile, cumulative);
    // gperftools stops at the end of a fixed buffer, having written the largest stacks.
    if is_exact && listed_objects < declared.in_use[0] {
        let listed = profile.column(types::INUSE_SPACE).map_or(0, |column| profile.total(column));
        let (listed, all) = (units::bytes(listed), units::bytes(declared.in_use[1]));
        profile
            .coverage
            .notes
            .push(format!("The profiler left out some stacks: it lists {listed} of the {all} in use"));
    }
    if let Some(bytes) = stackless_bytes.map(units::bytes) {
        let note = format!("Records without a stack ({bytes} in use) are left out, as by `go tool pprof -raw`");
        profile.coverage.notes.push(note);
    }
    Ok(profile)
}

/// The file's totals, how to scale its counts, and whether it counts freed blocks too.
fn header(line: TextLine) -> Result<(Counts, Scaler, bool), ReadError> {
    let counts = line.text.trim_start().strip_prefix(HEADER).and_then(Counts::parse);
    let (totals, kind) = counts.ok_or_else(|| line.expected(&format!("`{HEADER}` and {}", Counts::SHAPE)))?;
    let kind = kind.trim_start_matches('@').trim();
    let (kind, period) = kind.split_once('/').map_or((kind, None), |(kind, period)| (kind, period.parse::<i64>().ok()));
    let counts_freed = totals.allocated != totals.in_use && totals.allocated != [0, 0];
    let (period, fractions, cumulative) = match (kind, period) {
        ("heapprofile", _) => (0, Fractions::Dropped, true),
        ("growth" | "growthz" | "fragmentation" | "fragmentationz", _) => (0, Fractions::Dropped, false),
        ("heap_v2", Some(period)) => (period, Fractions::Carried, counts_freed),
        ("heapz_v2", Some(period)) => (period, Fractions::Dropped, counts_freed),
        // Go writes twice its period, and a period of 1 records everything.
        ("heap", Some(period)) => (if period < 4 { 0 } else { period / 2 }, Fractions::Dropped, true),
        _ => return Err(line.error("the header does not end in heapprofile, growth, heap/N, heap_v2/N or heapz_v2/N")),
    };
    Ok((totals, Scaler::new(period, fractions), cumulative))
}

/// Go follows a record with its frames, as in `# 0x4a2f0b main.load+0x2b /src/main.go:12`, and leaves out those of its
/// allocator. They replace the record's addresses. `added` counts the frames that the last record has been given.
fn add_go_frame(draft: &mut Draft, comment: &str, added: &mut usize) -> Result<(), String> {
    let (address, rest) = first_word(comment);
    let Some(address) = address.strip_prefix("0x").and_then(text::hexadecimal) else { return Ok(()) };
    let location = draft.at_address(address)?;
    if let Some((name, rest)) = rest.split_once("+0x")
        && draft.profile[location].lines.is_empty()
    {
        let (file, number) = first_word(rest).1.rsplit_once(':').unwrap_or_default();
        draft.name(location, name, file, number.parse().unwrap_or(0))?;
    }
    if let Some(sample) = draft.profile.samples.last_mut() {
        sample.stack.truncate(*added);
        sample.stack.push(location);
        *added += 1;
    }
    Ok(())
}
