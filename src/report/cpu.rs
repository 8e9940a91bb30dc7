//! The CPU profile's files, at exit. It runs in an exclusive task.

use std::ffi::CString;

use heapprof_format::units::counted;
use heapprof_format::{Profile, summary, types, write};

use crate::output::Output;
use crate::output::dump_files::{MODE, WriteFailure};
use crate::output::publish::c_path;
use crate::output::replace::replace;
use crate::process::{Process, tree};
use crate::record::names;
use crate::settings::Settings;

/// Writes the files, and returns what there is to say. The process's own clock says that there should be `expected`
/// samples, each of `period` nanoseconds.
pub fn write_files(
    mut profile: Profile,
    expected: u64,
    period: u64,
    settings: &Settings,
    output: &Output,
) -> Vec<String> {
    let process = output.process;
    let duration = |samples: u64| seconds(samples * period);
    profile.merge_equal_samples();
    let samples = profile.column(types::SAMPLES).map_or(0, |column| profile.total(column)) as u64;
    // Most of a script's children end before their first sample.
    if samples == 0 && !process.is_first && profile.coverage.warnings().is_empty() {
        return Vec::new();
    }
    let missing = expected.saturating_sub(samples + profile.coverage.dropped_samples);
    // Each thread's count is rounded, and those that still run are up to a tick behind.
    if missing > expected / 10 && missing * period > 100_000_000 && missing > 10 {
        let (missing, expected) = (duration(missing), duration(expected));
        profile.coverage.notes.push(format!("{missing} of the process's {expected} of CPU time are in no sample"));
    }

    let mut written = Vec::new();
    if settings.writes_final {
        names::add_symbols(&mut profile);
        written.push(output.files.write_final_cpu(&profile));
    }
    written.extend(settings.cpu_path.as_ref().and_then(|path| write_binary(&profile, path, process)));

    let mut lines = Vec::new();
    if let Some(path) = written.iter().flatten().next().filter(|_| settings.prints_summary && process.is_first) {
        let (count, path) = (counted(samples as i64, "sample"), summary::shell_word(&tree::shorten(path.to_bytes())));
        lines.push(format!("CPU profile: {count}, {}; run `heapprof top {path}`", duration(samples)));
        lines.extend(profile.coverage.warnings().iter().map(|warning| format!("CPU profile: {warning}")));
    }
    if process.is_first || settings.children_print {
        lines.extend(written.iter().filter_map(|written| written.as_ref().err()).map(WriteFailure::to_string));
    }
    lines
}

fn seconds(nanoseconds: u64) -> String {
    let hundredths = (nanoseconds + 5_000_000) / 10_000_000;
    format!("{}.{:02} s", hundredths / 100, hundredths % 100)
}

/// A descendant adds its pid to the name. A stream such as `/dev/stdout` is left to the first process.
fn write_binary(profile: &Profile, path: &[u8], process: Process) -> Option<Result<CString, WriteFailure>> {
    let mut path = tree::resolve(path);
    if !process.is_first {
        if (path.starts_with(b"/dev/") && !path.starts_with(b"/dev/shm/")) || path.starts_with(b"/proc/") {
            return None;
        }
        path.extend(format!("_{}", process.pid).bytes());
    }
    let path = c_path(path);
    Some(match replace(&path, &|out| out.write_all(&write::cpu_binary(profile)), MODE) {
        Ok(()) => Ok(path),
        Err(error) => Err(WriteFailure { path, error }),
    })
}
