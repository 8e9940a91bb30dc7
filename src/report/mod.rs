//! From the table to files and to the summary. All of it runs as an errand.

pub mod files;
pub mod log;
pub mod names;
pub mod publish;
pub mod replace;

use std::sync::atomic::Ordering::Relaxed;

use heapprof_format::file_name::DumpKind;
use heapprof_format::table::Snapshot;
use heapprof_format::table::layout::Field;
use heapprof_format::{Profile, ProfileKind, summary};

use crate::leak_check::{self, departure::Departure};
use crate::lifecycle::{family, live_file};
use crate::settings::{self, Settings};
use crate::sys::process;
use crate::tables::shared;
use crate::{cpu, redirect};

/// Notes the time and the resident size in the table.
pub fn stamp() {
    shared::header(Field::ResidentBytes).store(process::resident_bytes().unwrap_or(0), Relaxed);
    shared::header(Field::Updated).store(process::now(), Relaxed);
}

/// The table as it is now, with function names. If it cannot be read, this says why.
pub fn named_snapshot() -> Option<Snapshot> {
    snapshot_with(|_| {})
}

/// `amend` is given the samples when they have names, and before any are merged.
fn snapshot_with(amend: impl FnOnce(&mut Snapshot)) -> Option<Snapshot> {
    stamp();
    let mut snapshot = shared::snapshot().inspect_err(|error| log::say(&format!("No profile: {error}"))).ok()?;
    names::add_symbols(snapshot.heap_mut());
    amend(&mut snapshot);
    heapprof_symbols::trim_allocator_frames(snapshot.heap_mut());
    Some(snapshot)
}

pub fn at_exit(departure: Departure) {
    let Some(settings) = settings::get() else { return };
    let expected_cpu = cpu::report::stop();
    if !settings.writes_final && settings.cpu_path.is_none() && !settings.prints_summary && !settings.fails_on_leak {
        return stamp();
    }
    let census = leak_check::is_on().then(|| leak_check::take_census(departure));
    let add_verdict =
        |snapshot: &mut _| census.into_iter().for_each(|census| leak_check::add_verdict(census, snapshot));
    let Some(mut snapshot) = snapshot_with(add_verdict) else { return };
    let (cpu, mut profile) = (snapshot.take(ProfileKind::Cpu), snapshot.into_heap());
    let cpu_lines = cpu.zip(expected_cpu).map(|(cpu, expected)| cpu::report::write_files(cpu, expected, settings));
    heapprof_symbols::exclude_runtime_blocks(&mut profile);

    let written = settings.writes_final.then(|| write_final(&profile, settings));
    let is_quiet = !settings.children_print && !family::is_first();
    if settings.prints_summary && !is_quiet {
        print_summary(profile, settings, written.as_ref().and_then(|written| written.as_deref().ok()));
    }
    // A table that is kept has lost nothing.
    if let Some(Err(message)) = written.filter(|_| !is_quiet || live_file::path().is_none()) {
        log::say(&message);
    }
    log::say_lines(&cpu_lines.unwrap_or_default());
}

/// Returns the file to send the reader to, or else what to say.
fn write_final(profile: &Profile, settings: &Settings) -> Result<String, String> {
    let written = files::write_numbered(profile, settings, DumpKind::Final);
    match (written, live_file::path()) {
        (Ok(path), _) => {
            live_file::remove();
            Ok(family::shorten(path.to_bytes()))
        }
        (Err(failure), None) if failure.may_be_confinement() => {
            Err(format!("{failure}; `heapprof run` collects the profiles of processes that cannot write their own"))
        }
        (Err(failure), None) => Err(failure.to_string()),
        (Err(failure), Some(table)) => {
            let table = summary::shell_word(&family::shorten(table.to_bytes()));
            Err(format!("{failure}; the table is kept, and `heapprof top {table}` reads it"))
        }
    }
}

fn print_summary(mut profile: Profile, settings: &Settings, detail: Option<&str>) {
    let has_news = !summary::leaks(&profile).is_empty() || !profile.coverage.warnings().is_empty();
    if !family::is_first() && (!has_news || redirect::is_old_news()) {
        return;
    }
    let shows_stacks = family::is_first() && (settings.launcher_shows_stacks || !family::is_launcher());
    let top = if shows_stacks { settings.stacks_shown } else { 0 };
    let printed = summary::printed_locations(&profile, top);
    names::add_lines(&mut profile, printed);
    heapprof_symbols::cut_allocator_frames(&mut profile);
    log::say_lines(&summary::lines(&profile, &summary::Options { top, ending: "exited", detail }));
}
