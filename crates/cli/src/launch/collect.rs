//! Turning the tables that processes left into profiles, and finding what each process of a run came to.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use heapprof_format::file_name::{DumpKind, HEAP, LIVE, PPROF};
use heapprof_format::table::layout::State;
use heapprof_format::table::{self, Snapshot};
use heapprof_format::{Profile, read, summary, types, write};
use heapprof_symbols::exclude_runtime_blocks;
use rustc_hash::FxHashMap;

use super::{Destination, Settings, say};
use crate::dump_files::{CPU_EXTENSION, write_numbered};
use crate::live::{Process, now};
use crate::progress::Progress;
use crate::source::{DumpName, Source};
use crate::symbolize::{Detail, Symbolizer};

/// How a process stood when the run ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Exited,
    /// Only a process's parent learns the signal.
    Killed(Option<i32>),
    Running,
}

/// One process of the run. Its profile is not kept, since a build has thousands.
pub struct Profiled {
    pub pid: u32,
    pub command: String,
    pub fate: Fate,
    /// Where its profile is, if one was to be written.
    pub file: Option<PathBuf>,
    pub is_estimated: bool,
    /// These are unknown if its heap could not be followed, or its file's format lacks them.
    pub in_use: Option<i64>,
    pub peak: Option<i64>,
    pub allocated: Option<i64>,
    /// Known only after a leak check.
    pub lost: Option<i64>,
}

pub struct Collector<'a> {
    pub destination: &'a Destination,
    pub settings: &'a Settings,
    /// The command's own process.
    pub first: u32,
    /// Of the processes that we waited for.
    pub statuses: FxHashMap<u32, ExitStatus>,
    pub all_ended: bool,
}

impl Collector<'_> {
    /// Prints the first process's summary if it had no chance to. A file that cannot be read is named, and kept.
    pub fn collect(&self) -> Result<Vec<Profiled>> {
        let mut symbolizer = Symbolizer::default();
        // Whoever reads the profiles is told about missing symbols.
        symbolizer.take_warnings();
        let files = self.destination.new_files()?;
        let progress = Progress::start("Collecting profiles", files.len());
        let (mut processes, mut messages) = (Vec::new(), Vec::new());
        for path in &files {
            progress.advance("");
            let Some(DumpName { pid: Some(pid), sequence, is_final, .. }) = DumpName::of(path) else { continue };
            let is_twin = || path.extension() == Some(HEAP.as_ref()) && path.with_extension(PPROF).exists();
            let outcome = if path.extension() == Some(LIVE.as_ref()) {
                self.collect_table(path, pid, sequence, &mut symbolizer, &mut messages)
            } else if is_final && !is_twin() {
                let contents = Source::File(path.clone()).load();
                contents
                    .map(|contents| Some(Profiled::of(&contents.profiles[0], pid, Fate::Exited, Some(path.clone()))))
            } else {
                continue;
            };
            match outcome {
                Ok(process) => processes.extend(process),
                Err(error) => messages.push(format!("A profile is missing: {error:#}")),
            }
        }
        drop(progress);
        messages.iter().for_each(say);
        Ok(processes)
    }

    fn collect_table(
        &self,
        path: &Path,
        pid: u32,
        sequence: u32,
        symbolizer: &mut Symbolizer,
        messages: &mut Vec<String>,
    ) -> Result<Option<Profiled>> {
        let snapshot = read_table(path).with_context(|| format!("cannot read {}", path.display()))?;
        let Some(mut snapshot) = snapshot.filter(|snapshot| snapshot.header.state() != State::Replaced) else {
            _ = fs::remove_file(path);
            return Ok(None);
        };
        let fate = self.fate(pid, &mut snapshot);
        let Snapshot { header, mut heap, mut cpu, .. } = snapshot;
        for profile in cpu.iter_mut().chain([&mut heap]) {
            symbolizer.symbolize(profile, Detail::Lines);
        }
        if fate != Fate::Running {
            exclude_runtime_blocks(&mut heap);
        }

        let written = self.write(pid, sequence, fate, &heap, cpu.as_ref());
        let file = written.as_ref().map_or(Some(path.to_owned()), |paths| paths.first().cloned());
        if pid == self.first && header.state() != State::Exited && self.settings.flag("prof_leak") != Some(false) {
            let detail = file.as_ref().map(|file| file.to_string_lossy());
            let options =
                summary::Options { top: self.settings.top(), ending: &fate.phrase(), detail: detail.as_deref() };
            messages.extend(summary::lines(&heap, &options));
        }
        match written {
            Ok(_) if fate != Fate::Running && self.is_abandoned(pid, header.state(), &heap) => {
                _ = fs::remove_file(path)
            }
            Ok(_) => {}
            Err(error) => messages.push(format!("{} is kept, and reads as a profile: {error:#}", path.display())),
        }
        Ok(Some(Profiled::of(&heap, pid, fate, file)))
    }

    /// Also brings the snapshot up to date: the table's note of the resident size may be old.
    fn fate(&self, pid: u32, snapshot: &mut Snapshot) -> Fate {
        if snapshot.header.state() == State::Exited {
            return Fate::Exited;
        }
        let running = Process::attach_exactly(pid).and_then(|process| process.snapshot()).ok();
        if let Some(running) = running.filter(|running| running.heap.origin.started == snapshot.heap.origin.started) {
            *snapshot = running;
            return Fate::Running;
        }
        for Profile { origin, .. } in snapshot.cpu.iter_mut().chain([&mut snapshot.heap]) {
            (origin.time, origin.resident_bytes, origin.allocator_free_bytes) = (Some(now()), None, None);
        }
        match self.statuses.get(&pid).map(|status| status.signal()) {
            // It left by a system call of its own.
            Some(None) => Fate::Exited,
            signal => Fate::Killed(signal.flatten()),
        }
    }

    /// Whether the table's process has surely ended. One in another pid namespace cannot be found by its pid.
    fn is_abandoned(&self, pid: u32, state: State, profile: &Profile) -> bool {
        let host = rustix::system::uname();
        let is_local = profile.origin.host.as_deref() == host.nodename().to_str().ok();
        let is_ours = is_local || self.destination.is_exclusive();
        state == State::Exited || is_ours && (self.all_ended || pid == self.first)
    }

    fn write(
        &self,
        pid: u32,
        sequence: u32,
        fate: Fate,
        heap: &Profile,
        cpu: Option<&Profile>,
    ) -> Result<Vec<PathBuf>> {
        if fate == Fate::Exited && self.settings.flag("prof_final") == Some(false) {
            return Ok(Vec::new());
        }
        let mut files = Vec::new();
        files.extend((!self.settings.is("format", "heap")).then(|| (PPROF, write::pprof(heap))));
        files.extend((!self.settings.is("format", "pprof")).then(|| (HEAP, write::heap(heap))));
        files.extend(cpu.map(|cpu| (CPU_EXTENSION, write::pprof(cpu))));
        let kind = |_| if fate == Fate::Running { DumpKind::Manual(0) } else { DumpKind::Final };
        write_numbered(&self.destination.prefix(), pid, sequence, kind, &files)
    }
}

/// Nothing if the process was killed before it had written a header, and so before it had recorded anything.
fn read_table(path: &Path) -> Result<Option<Snapshot>> {
    // Other users may be able to add to the folder.
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a file");
    let mut bytes = Vec::new();
    file.take(read::MAX_BYTES as u64).read_to_end(&mut bytes)?;
    let is_unborn =
        bytes.iter().enumerate().all(|(at, &byte)| byte == 0 || (8..table::layout::HEADER_BYTES).contains(&at));
    Ok(if is_unborn { None } else { Some(table::read_file(&bytes)?) })
}

impl Profiled {
    fn of(profile: &Profile, pid: u32, fate: Fate, file: Option<PathBuf>) -> Self {
        let total =
            |name| profile.column(name).filter(|_| profile.coverage.unfollowed.is_none()).map(|at| profile.total(at));
        let program = || profile.mappings.first().map(|executable| executable.path.clone());
        Self {
            pid,
            command: profile.origin.command.clone().or_else(program).unwrap_or_default(),
            fate,
            file,
            is_estimated: profile.coverage.estimated,
            in_use: total(types::INUSE_SPACE),
            peak: total(types::PEAK_SPACE),
            allocated: total(types::ALLOC_SPACE),
            lost: total("lost_space"),
        }
    }
}

impl Fate {
    /// What the process did, as in "when app exited".
    fn phrase(self) -> String {
        match self {
            Self::Exited => "exited".into(),
            Self::Killed(Some(signal)) => format!("was killed by {}", crate::signals::name(signal)),
            Self::Killed(None) => "was killed".into(),
            Self::Running => "was last read".into(),
        }
    }
}
