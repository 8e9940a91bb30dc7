//! Turning the tables that processes left into profiles, and finding what each process of a run came to.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use heapprof_format::file_name::{CPU_PPROF, HEAP, LIVE, PPROF};
use heapprof_format::table::layout::State;
use heapprof_format::table::{self, Snapshot};
use heapprof_format::{LeakCheckShortfall, Profile, ProfileKind, numbering, read, summary, types, write};
use heapprof_settings::Settings;
use heapprof_symbols::final_profile;
use rustc_hash::{FxHashMap, FxHashSet};

use super::destination::Destination;
use crate::process::live::Process;
use crate::profiles::dump_files::DumpFiles;
use crate::profiles::source::{DumpName, Source};
use crate::profiles::symbolize::{Detail, Symbolizer};
use crate::util::output::say;
use crate::util::progress::Progress;
use crate::util::time::now;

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

/// What is known of a run's processes without their files.
pub struct Outcome {
    /// The command's own process.
    pub first: u32,
    /// Of the processes that we waited for.
    pub statuses: FxHashMap<u32, ExitStatus>,
    pub all_ended: bool,
}

struct Collector<'a> {
    destination: &'a Destination,
    settings: &'a Settings,
    outcome: &'a Outcome,
    dump_files: DumpFiles,
    symbolizer: Symbolizer,
    /// The pid of each final profile so far, and its start if its format says.
    finished: FxHashSet<(u32, Option<u64>)>,
    /// Held back while the progress bar is up.
    messages: Vec<String>,
}

/// Prints the first process's summary if it had no chance to. A file that cannot be read is named, and kept.
pub fn collect(destination: &Destination, settings: &Settings, outcome: &Outcome) -> Result<Vec<Profiled>> {
    let mut files = destination.new_files()?;
    files.sort_by_key(|path| is_table(path));
    let (dump_files, mut symbolizer) = (DumpFiles::under(&destination.prefix()), Symbolizer::default());
    // Whoever reads the profiles is told about missing symbols.
    symbolizer.take_warnings();
    let (finished, messages) = Default::default();
    let mut collector = Collector { destination, settings, outcome, dump_files, symbolizer, finished, messages };
    let progress = Progress::start("Collecting profiles", files.len());
    let mut processes = Vec::new();
    for path in &files {
        progress.advance("");
        match collector.process_of(path) {
            Ok(process) => processes.extend(process),
            Err(error) => collector.messages.push(format!("A profile is missing: {error:#}")),
        }
    }
    drop(progress);
    collector.messages.iter().for_each(say);
    Ok(processes)
}

impl Collector<'_> {
    /// Nothing unless the file is a table or a final profile.
    fn process_of(&mut self, path: &Path) -> Result<Option<Profiled>> {
        let Some(DumpName { pid: Some(pid), is_final, .. }) = DumpName::of(path) else { return Ok(None) };
        if is_table(path) {
            return self.collect_table(path, pid);
        }
        if !is_final || path.extension() == Some(HEAP.as_ref()) && path.with_extension(PPROF).exists() {
            return Ok(None);
        }
        let contents = Source::File(path.into()).load()?;
        self.finished.insert((pid, contents.profiles[0].origin.started));
        Ok(Some(Profiled::of(&contents.profiles[0], pid, Fate::Exited, Some(path.into()))))
    }

    fn collect_table(&mut self, path: &Path, pid: u32) -> Result<Option<Profiled>> {
        let mut snapshot = read_table(path).with_context(|| format!("cannot read {}", path.display()))?;
        let state = snapshot.header.state();
        // A process that has changed user may be able to write its profile, but not to remove its table.
        let has_profile = [snapshot.heap().origin.started, None].iter().any(|&at| self.finished.contains(&(pid, at)));
        if state == State::Replaced || state == State::Exited && has_profile {
            _ = fs::remove_file(path);
            return Ok(None);
        }
        let fate = self.fate(pid, &mut snapshot);
        let (mut cpu, mut heap) = (snapshot.take(ProfileKind::Cpu), snapshot.into_heap());
        if fate != Fate::Running {
            self.symbolizer.symbolize(&mut heap, Detail::OwnSymbols);
            final_profile::finish(&mut heap);
        }
        if self.settings.checks_leaks {
            let why =
                if fate == Fate::Exited { "the process left no result" } else { "that takes a process that exits" };
            heap.coverage.leak_check = Some(LeakCheckShortfall::NoResult(why.into()));
        }
        for profile in cpu.iter_mut().chain([&mut heap]) {
            self.symbolizer.symbolize(profile, Detail::Lines);
        }

        let mut cpu_file = None;
        let file = match self.write(pid, fate, &heap, cpu.as_ref()) {
            Ok(written) => {
                if state == State::Exited || fate != Fate::Running && self.has_surely_ended(pid, &heap) {
                    _ = fs::remove_file(path);
                }
                cpu_file = written.iter().find(|path| path.to_string_lossy().ends_with(CPU_PPROF)).cloned();
                written.into_iter().next()
            }
            Err(error) => {
                self.messages.push(format!("{} is kept, and reads as a profile: {error:#}", path.display()));
                Some(path.to_owned())
            }
        };
        let has_printed = state == State::Exited && fate == Fate::Exited;
        if pid == self.outcome.first && !has_printed && self.settings.prints_summary {
            let (ending, detail) = (fate.phrase(), file.as_ref().map(|file| file.to_string_lossy()));
            let options =
                summary::Options { top: self.settings.stacks_shown, ending: &ending, detail: detail.as_deref() };
            // Every location has its lines already.
            self.messages.extend(final_profile::summarize(&mut heap, &options, |_, _| {}));
            let cpu_file = cpu_file.map(|file| summary::shell_word(&file.to_string_lossy()));
            self.messages.extend(cpu_file.map(|file| format!("CPU profile: run `heapprof top {file}`")));
        }
        Ok(Some(Profiled::of(&heap, pid, fate, file)))
    }

    /// Also brings the snapshot up to date, as far as that is possible.
    fn fate(&self, pid: u32, snapshot: &mut Snapshot) -> Fate {
        let signal = self.outcome.statuses.get(&pid).map(|status| status.signal());
        if snapshot.header.state() == State::Exited {
            return signal.flatten().map_or(Fate::Exited, |signal| Fate::Killed(Some(signal)));
        }
        let running = Process::attach_exactly(pid).and_then(|process| process.snapshot()).ok();
        if let Some(running) = running.filter(|running| running.heap().origin.started == snapshot.heap().origin.started)
        {
            *snapshot = running;
            return Fate::Running;
        }
        for Profile { origin, .. } in snapshot.profiles_mut() {
            (origin.time, origin.allocator_free_bytes) = (Some(now()), None);
        }
        // With a status but no signal, it left by a system call of its own.
        if signal == Some(None) { Fate::Exited } else { Fate::Killed(signal.flatten()) }
    }

    /// A process in another pid namespace, or on another host that shares the folder, cannot be found by its pid.
    fn has_surely_ended(&self, pid: u32, profile: &Profile) -> bool {
        let host = rustix::system::uname();
        let is_local = profile.origin.host.as_deref() == host.nodename().to_str().ok();
        (is_local || self.destination.is_exclusive()) && (self.outcome.all_ended || pid == self.outcome.first)
    }

    fn write(&mut self, pid: u32, fate: Fate, heap: &Profile, cpu: Option<&Profile>) -> Result<Vec<PathBuf>> {
        if fate == Fate::Exited && !self.settings.writes_final {
            return Ok(Vec::new());
        }
        let mut files = self.settings.format.encode(heap);
        let cpu = cpu.filter(|cpu| !cpu.samples.is_empty()).map(write::pprof);
        if fate == Fate::Running {
            files.extend(cpu.map(|bytes| (CPU_PPROF, bytes)));
            return self.dump_files.write_manual(pid, &files);
        }
        let mut paths = self.dump_files.write_final(pid, &files)?;
        if let Some(bytes) = cpu {
            paths.push(numbering::write_final_cpu(&self.dump_files, pid, &bytes)?);
        }
        Ok(paths)
    }
}

fn is_table(path: &Path) -> bool {
    path.extension() == Some(LIVE.as_ref())
}

fn read_table(path: &Path) -> Result<Snapshot> {
    // Other users may be able to add to the folder.
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a file");
    let mut bytes = Vec::new();
    file.take(read::MAX_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(table::read_file(&bytes)?)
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
            lost: total(types::LOST_SPACE),
        }
    }
}

impl Fate {
    /// What the process did, as in "when app exited".
    fn phrase(self) -> String {
        match self {
            Self::Exited => "exited".into(),
            Self::Killed(Some(signal)) => format!("was killed by {}", crate::util::signals::name(signal)),
            Self::Killed(None) => "was killed".into(),
            Self::Running => "was last read".into(),
        }
    }
}
