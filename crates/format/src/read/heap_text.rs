//! The `heap profile:` text of gperftools (heap, sampled heap and growth), of Go, and of our own `.heap` files.

use super::builder::ProfileBuilder;
use super::error::ReadError;
use super::maps;
use super::sampling::{Amount, Counts, Fractions, Scaler};
use super::text::{self, TextLine, first_word};
use crate::period_mark::{self, Mark};
use crate::{Profile, SampleType, types, units};

pub(super) const HEADER: &str = "heap profile:";

/// What the first line says.
struct Header {
    /// The totals of the whole heap, which may be more than the file lists.
    declared: Counts,
    scaler: Scaler,
    /// Whether the second pair of counts includes freed blocks. If not, it means nothing.
    cumulative: bool,
}

pub(super) fn read(text: &str) -> Result<Profile, ReadError> {
    let mut lines = text::lines(text);
    let mut last = lines.find(|line| !text::is_comment(line.text)).ok_or(ReadError::Empty)?;
    let Header { declared, mut scaler, cumulative } = Header::parse(last)?;
    let (is_go, is_unscaled) = (last.text.contains(" heap/"), last.text.ends_with("heapprofile"));

    let mut builder = ProfileBuilder::default();
    let mut listed_objects = 0_i64;
    let mut go_frames = 0;
    let mut stackless_bytes = None;
    for line in lines.by_ref() {
        last = line;
        if maps::is_heading(line.text) {
            break;
        } else if let Some(comment) = line.text.trim_start().strip_prefix('#') {
            add_go_frame(&mut builder, comment, &mut go_frames).map_err(|cause| line.error(cause))?;
            continue;
        }
        let record = Counts::parse(line.text).and_then(|(counts, rest)| Some((counts, rest.strip_prefix('@')?)));
        let (counts, addresses) = record.ok_or_else(|| line.expected(&format!("{} @ addresses", Counts::SHAPE)))?;
        listed_objects = listed_objects.saturating_add(counts.in_use.objects);
        go_frames = 0;
        let values = scaler.values(counts);
        if addresses.is_empty() && line.unfinished {
            return Err(line.expected("addresses"));
        } else if addresses.is_empty() && is_go {
            let bytes_in_use = values[3];
            stackless_bytes = Some(bytes_in_use.saturating_add(stackless_bytes.unwrap_or(0)));
            continue;
        }
        let stack = builder.return_addresses(addresses).map_err(|cause| line.error(cause))?;
        builder.add_sample(stack, values).map_err(|cause| line.error(cause))?;
    }
    // Go writes no mappings, so only the header can tell that stacks are missing.
    if !maps::is_heading(last.text) && listed_objects < declared.in_use.objects {
        let all = declared.in_use.objects;
        return Err(last.error(format!("the file is cut short: it lists {listed_objects} of its {all} objects")));
    }
    let mut profile = builder.profile;
    maps::read(lines, &mut profile)?;
    scaler.describe(&mut profile, cumulative);
    match is_unscaled.then(|| period_mark::find(text)) {
        Some(Mark::Period(period)) => {
            profile.period = Some((SampleType::new("space", "bytes"), period));
            profile.coverage.estimated = period > 1;
        }
        Some(Mark::Missing) => profile.period = None,
        Some(Mark::Foreign) | None => {}
    }
    // gperftools stops at the end of a fixed buffer, having written the largest stacks.
    if is_unscaled && listed_objects < declared.in_use.objects {
        let listed = profile.column(types::INUSE_SPACE).map_or(0, |column| profile.total(column));
        let (listed, all) = (units::bytes(listed), units::bytes(declared.in_use.bytes));
        let note = format!("The profiler left out some stacks: it lists {listed} of the {all} in use");
        profile.coverage.notes.push(note);
    }
    if let Some(bytes) = stackless_bytes.map(units::bytes) {
        let note = format!("Records without a stack ({bytes} in use) are left out, as by `go tool pprof -raw`");
        profile.coverage.notes.push(note);
    }
    Ok(profile)
}

impl Header {
    fn parse(line: TextLine) -> Result<Self, ReadError> {
        let counts = line.text.trim_start().strip_prefix(HEADER).and_then(Counts::parse);
        let (totals, kind) = counts.ok_or_else(|| line.expected(&format!("`{HEADER}` and {}", Counts::SHAPE)))?;
        let kind = kind.trim_start_matches('@').trim();
        let (kind, period) = kind.split_once('/').unwrap_or((kind, ""));
        let period = period.parse::<i64>().ok();
        let counts_freed = totals.allocated != totals.in_use && totals.allocated != Amount::default();
        let (period, fractions, cumulative) = match (kind, period) {
            ("heapprofile", _) => (0, Fractions::Dropped, true),
            ("growth" | "growthz" | "fragmentation" | "fragmentationz", _) => (0, Fractions::Dropped, false),
            ("heap_v2", Some(period)) => (period, Fractions::Carried, counts_freed),
            ("heapz_v2", Some(period)) => (period, Fractions::Dropped, counts_freed),
            // Go writes twice its period, and a period of 1 records everything.
            ("heap", Some(period)) => (if period < 4 { 0 } else { period / 2 }, Fractions::Dropped, true),
            _ => {
                return Err(
                    line.error("the header does not end in heapprofile, growth, heap/N, heap_v2/N or heapz_v2/N")
                );
            }
        };
        Ok(Self { declared: totals, scaler: Scaler::new(period, fractions), cumulative })
    }
}

/// Go follows a record with its frames, as in `# 0x4a2f0b main.load+0x2b /src/main.go:12`, and leaves out those of its
/// allocator. They replace the record's addresses. `added` counts the frames that the last record has been given.
fn add_go_frame(builder: &mut ProfileBuilder, comment: &str, added: &mut usize) -> Result<(), String> {
    let (address, rest) = first_word(comment);
    let Some(address) = address.strip_prefix("0x").and_then(text::hexadecimal) else { return Ok(()) };
    let location = builder.at_address(address)?;
    if let Some((name, rest)) = rest.split_once("+0x")
        && builder.profile[location].lines.is_empty()
    {
        let (file, number) = first_word(rest).1.rsplit_once(':').unwrap_or_default();
        builder.add_line(location, name, file, number.parse().unwrap_or(0))?;
    }
    if let Some(sample) = builder.profile.samples.last_mut() {
        sample.stack.truncate(*added);
        sample.stack.push(location);
        *added += 1;
    }
    Ok(())
}
