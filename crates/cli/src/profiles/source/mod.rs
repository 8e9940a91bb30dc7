//! What a SOURCE on the command line stands for, and reading it.

mod dump_name;
mod processes;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use heapprof_format::read::{self, Contents, Format, HEAD_BYTES, MAX_BYTES, ReadError};
use heapprof_format::{Profile, file_name};

pub use self::dump_name::DumpName;
pub use self::processes::{Dump, Grouping, Series, by_process, load_all, may_be_one_process};
use crate::process::live::Process;
use crate::util::time::modified;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(PathBuf),
    Stdin,
    Process(u32),
}

impl Source {
    /// `-` is the standard input, and a number is a pid unless a file has that name.
    pub fn named(name: &Path) -> Self {
        let pid = name.to_str().filter(|name| name.bytes().all(|byte| byte.is_ascii_digit())).map(str::parse);
        match pid {
            _ if name == Path::new("-") => Self::Stdin,
            Some(Ok(pid)) if !name.exists() => Self::Process(pid),
            _ => Self::File(name.into()),
        }
    }

    /// Whether both are the same file, or the two formats of one dump.
    pub fn is_same_dump(&self, other: &Self) -> bool {
        let (Self::File(own), Self::File(other)) = (self, other) else { return self == other };
        let dump = |path: &Path| twin_path(path).and_then(|twin| identity(&twin)).or(identity(path));
        dump(own) == dump(other)
    }

    /// Reads the source as it is now. Its frames are raw. A file that does not say when it was taken gets its mtime.
    pub fn load(&self) -> Result<Contents> {
        match self {
            Self::Process(pid) => {
                let snapshot = Process::attach(*pid)?.snapshot()?;
                Ok(Contents { format: Format::Table, profiles: snapshot.into_profiles() })
            }
            Self::Stdin if io::stdin().is_terminal() => bail!("- reads a profile from a pipe, and there is none"),
            Self::Stdin => read_stream(io::stdin().lock(), 0).context("cannot read the standard input"),
            Self::File(path) => {
                let contents = load_file(path).with_context(|| format!("cannot read {self}"))?;
                Ok(richer_twin(path, &contents).unwrap_or(contents))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Stdin => out.write_str("the standard input"),
            Self::Process(pid) => write!(out, "process {pid}"),
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn load_file(path: &Path) -> Result<Contents> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder: name one profile in it");
    let mut contents = read_stream(file, metadata.len())?;
    for Profile { origin, .. } in contents.profiles.iter_mut().filter(|_| metadata.is_file()) {
        // A table's own time is that of its last note of the resident size.
        if origin.time.is_none() || contents.format == Format::Table {
            origin.time = origin.time.max(Some(modified(&metadata)));
        }
    }
    Ok(contents)
}

/// Gives up after the first bytes if they are no profile's, or if `length` is known to be too much.
fn read_stream(mut stream: impl Read, length: u64) -> Result<Contents> {
    if length > MAX_BYTES as u64 {
        bail!(ReadError::TooLarge { inflated: false });
    }
    let mut bytes = Vec::with_capacity(length as usize);
    stream.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut bytes)?;
    read::recognise(&bytes)?;
    stream.take((MAX_BYTES + 1 - bytes.len()) as u64).read_to_end(&mut bytes)?;
    Ok(read::read(&bytes)?)
}

/// Where the other format of a `.heap` dump would be.
fn twin_path(path: &Path) -> Option<PathBuf> {
    (path.extension()? == file_name::HEAP).then(|| path.with_extension(file_name::PPROF))
}

/// The `.pb.gz` beside a `.heap`, if it is the same dump. It knows the build ids, the process and what was estimated.
fn richer_twin(path: &Path, heap: &Contents) -> Option<Contents> {
    let twin = twin_path(path).filter(|twin| heap.format == Format::HeapText && twin.is_file())?;
    let twin = load_file(&twin).ok()?;
    let (text, proto) = (heap.profiles.first()?, twin.profiles.first()?);
    let total = |profile: &Profile, name| Some(profile.total(profile.column(name)?));
    let same_totals = text.sample_types.iter().all(|kind| total(text, &kind.name) == total(proto, &kind.name));
    let same_files = text.mappings.iter().all(|mapping| proto.mappings.iter().any(|other| other.path == mapping.path));
    (same_totals && same_files).then_some(twin)
}

/// The sources that `names` stand for: a folder's profiles in its place, and each file and each dump once.
pub fn expand(names: &[PathBuf]) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for name in names {
        match Source::named(name) {
            Source::File(folder) if folder.is_dir() => {
                let files = profiles_in(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
                sources.extend(files.into_iter().map(Source::File));
            }
            Source::File(path) => sources.push(Source::File(path)),
            other if !sources.contains(&other) => sources.push(other),
            _ => {}
        }
    }
    let file_identity = |source: &Source| if let Source::File(path) = source { identity(path) } else { None };
    let all: rustc_hash::FxHashSet<_> = sources.iter().filter_map(file_identity).collect();
    let mut seen = rustc_hash::FxHashSet::default();
    sources.retain(|source| {
        let Source::File(path) = source else { return true };
        let has_twin = twin_path(path).and_then(|twin| identity(&twin)).is_some_and(|twin| all.contains(&twin));
        !has_twin && identity(path).is_none_or(|file| seen.insert(file))
    });
    Ok(sources)
}

/// The profiles among a folder's files. One that is named like a profile is included even if it is damaged.
fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut profiles, mut folded) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let ends_in = |extension: &str| name.ends_with(&format!(".{extension}"));
        // Drafts are hidden, or end in .tmp, until they are whole.
        if !path.is_file() || name.starts_with('.') || ends_in("tmp") {
            continue;
        }
        let format = || {
            let mut head = Vec::new();
            File::open(&path).ok()?.take(HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
            read::recognise(&head).ok()
        };
        // A log's lines can end in numbers, as folded stacks do, or hold times, as perf's do.
        if ["folded", "collapsed"].into_iter().any(ends_in) {
            folded.push(path);
        } else if [file_name::HEAP, file_name::PPROF, file_name::LIVE].into_iter().any(ends_in)
            || format().is_some_and(|format| match format {
                Format::Folded => false,
                Format::PerfScript => load_file(&path).is_ok_and(|contents| !contents.profiles[0].locations.is_empty()),
                _ => true,
            })
        {
            profiles.push(path);
        }
    }
    // Beside other profiles, folded stacks were probably made from them.
    let mut files = if profiles.is_empty() { folded } else { profiles };
    ensure!(!files.is_empty(), "the folder holds no profiles");
    files.sort();
    Ok(files)
}
