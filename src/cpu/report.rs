//! The CPU profile's files, at exit. It runs as an errand.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::units::counted;
use heapprof_format::{Profile, file_name, summary, types, write};

use super::{CLOCK_AT_START, period, timers};
use crate::lifecycle::family;
use crate::report::files::{MODE, WriteFailure};
use crate::report::names;
use crate::report::publish::{Existing, publish};
use crate::report::replace::replace;
use crate::settings::Settings;
use crate::sys::{Errno, process};

/// How many samples the process's own clock says that there should be.
pub struct Expected(u64);

/// Ends this thread's sampling, before the reports use any time.
pub fn stop() -> Option<Expected> {
    Some(period()).filter(|&period| period != 0)?;
    timers::finish_own();
    let now = process::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID);
    Some(Expected(now.saturating_sub(CLOCK_AT_START.load(Relaxed)) / period()))
}

/// Writes the files, and returns what there is to say.
pub fn write_files(mut profile: Profile, Expected(expected): Expected, settings: &Settings) -> Vec<String> {
    profile.merge_equal_samples();
    let samples = profile.column(types::SAMPLES).map_or(0, |column| profile.total(column)) as u64;
    // Most of a script's children end before their first sample.
    if samples == 0 && !family::is_first() {
        return Vec::new();
    }
    let missing = expected.saturating_sub(samples + profile.coverage.dropped_samples);
    // Each thread's count is rounded, and those that still run are up to a tick behind.
    if missing > expected / 10 && missing * period() > 100_000_000 && missing > 10 {
        let (missing, expected) = (duration(missing), duration(expected));
        profile.coverage.notes.push(format!("{missing} of the process's {expected} of CPU time are in no sample"));
    }

    let mut written = Vec::new();
    if settings.writes_final {
        names::add_symbols(&mut profile);
        written.push(write_pprof(&profile, settings));
    }
    written.extend(settings.cpu_path.as_ref().and_then(|path| write_binary(&profile, path)));

    let mut lines = Vec::new();
    if let Some(path) = written.iter().flatten().next().filter(|_| settings.prints_summary && family::is_first()) {
        let (count, path) = (counted(samples as i64, "sample"), summary::shell_word(&family::shorten(path.to_bytes())));
        lines.push(format!("CPU profile: {count}, {}; run `heapprof top {path}`", duration(samples)));
        lines.extend(profile.coverage.warnings().iter().map(|warning| format!("CPU profile: {warning}")));
    }
    if family::is_first() || settings.children_print {
        lines.extend(written.iter().filter_map(|written| written.as_ref().err()).map(WriteFailure::to_string));
    }
    lines
}

fn duration(samples: u64) -> String {
    let hundredths = (samples * period() + 5_000_000) / 10_000_000;
    format!("{}.{:02} s", hundredths / 100, hundredths % 100)
}

/// Containers repeat pids, so a name that is taken gets a number.
fn write_pprof(profile: &Profile, settings: &Settings) -> Result<CString, WriteFailure> {
    let (bytes, prefix) = (write::pprof(profile), family::resolve(&settings.prefix));
    let mut attempt = 0;
    loop {
        let name = [&prefix, file_name::cpu_suffix(family::pid(), attempt).as_bytes()].concat();
        let path = CString::new(name).unwrap_or_default();
        match publish(&path, &bytes, MODE, Existing::Keep) {
            Ok(()) => return Ok(path),
            Err(Errno(libc::EEXIST)) => attempt += 1,
            Err(error) => return Err(WriteFailure { path, error }),
        }
    }
}

/// A descendant adds its pid to the name. A stream such as `/dev/stdout` is left to the first process.
fn write_binary(profile: &Profile, path: &[u8]) -> Option<Result<CString, WriteFailure>> {
    let mut path = family::resolve(path);
    if !family::is_first() {
        if (path.starts_with(b"/dev/") && !path.starts_with(b"/dev/shm/")) || path.starts_with(b"/proc/") {
            return None;
        }
        path.extend(format!("_{}", family::pid()).bytes());
    }
    let path = CString::new(path).unwrap_or_default();
    Some(match replace(&path, &write::cpu_binary(profile), MODE) {
        Ok(()) => Ok(path),
        Err(error) => Err(WriteFailure { path, error }),
    })
}
