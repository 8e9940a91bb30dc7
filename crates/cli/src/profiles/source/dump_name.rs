//! Parses a dump's file name, which tells its process and its place in a series.

use std::path::{Path, PathBuf};

use heapprof_format::file_name::{HEAP, LIVE, PPROF};

use crate::util::output::folder_of;

#[derive(Clone, Debug, PartialEq)]
pub struct DumpName {
    /// The path up to the sequence number, which the dumps of one process share.
    pub series: PathBuf,
    /// This is `None` for gperftools' names, which have no pid.
    pub pid: Option<u32>,
    pub sequence: u32,
    pub is_final: bool,
}

impl DumpName {
    /// Parses our names and jemalloc's, `<prefix>.<pid>.<seq>.<kind>.<ext>`, and gperftools', `<prefix>.<seq>.heap`.
    /// Returns `None` for any other name.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        let without = |extension: &str| name.strip_suffix(extension)?.strip_suffix('.');
        let stem = [HEAP, PPROF, LIVE, "heap.gz"].into_iter().find_map(without)?;
        let (before, last) = stem.rsplit_once('.')?;
        let is_kind = last == "f" || last.strip_prefix(['i', 'm', 'u']).is_some_and(|n| n.parse::<u64>().is_ok());
        let (series, sequence) = if is_kind { before.rsplit_once('.')? } else { (before, last) };
        let pid = if is_kind || without(LIVE).is_some() {
            Some(series.rsplit('.').next()?.parse().ok()?)
        } else if is_gperftools_sequence(sequence, &path.with_file_name(format!("{series}.0999.{HEAP}"))) {
            None
        } else {
            return None;
        };
        let folder = folder_of(path);
        let series = folder.canonicalize().unwrap_or(folder.into()).join(series);
        Some(Self { series, pid, sequence: sequence.parse().ok()?, is_final: last == "f" })
    }
}

/// Whether `number` is a sequence number of gperftools, which counts from 0001. From 1000 on it could as well be a pid,
/// as in `app.4711.heap`, so then the series must also have its dump 0999, at `last_padded`.
fn is_gperftools_sequence(number: &str, last_padded: &Path) -> bool {
    number.len() == 4 && number.starts_with('0') || number.len() >= 4 && last_padded.exists()
}
