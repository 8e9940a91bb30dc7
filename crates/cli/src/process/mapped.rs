//! The code that a running process has mapped, and the ways to its files that remain after they were moved or removed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use heapprof_format::Mapping;
use heapprof_format::procfs::{MapsLine, without_deleted};
use heapprof_symbols::LoadedModule;

/// The code segments of a process's modules, as they were at one moment.
pub struct MappedCode {
    /// The folder in `/proc` of one of the process's threads. A main thread that has exited shows no mappings.
    folder: PathBuf,
    pub segments: Vec<Segment>,
}

#[derive(Clone, PartialEq)]
pub struct Segment {
    /// It has no build id, and its path has no symbolic links.
    pub mapping: Mapping,
    pub inode: u64,
    /// The path as the kernel shows it, with any ` (deleted)`.
    shown_path: PathBuf,
}

impl MappedCode {
    /// Returns `None` if the process has ended, or may not be read.
    pub fn of(pid: u32) -> Option<Self> {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.map_while(Result::ok);
        threads.find_map(|thread| {
            let folder = Path::new("/proc").join(thread.file_name());
            let maps = fs::read(folder.join("maps")).ok().filter(|maps| !maps.is_empty())?;
            let lines = maps.split(|&byte| byte == b'\n').filter_map(MapsLine::parse);
            let code = lines.filter(|line| line.is_executable() && !line.is_shared() && line.inode != 0);
            Some(Self { folder, segments: code.map(Segment::of).collect() })
        })
    }

    /// Opens the very file that is mapped: where it is now, or else through a link of the kernel's.
    pub fn open(&self, segment: &Segment) -> Option<File> {
        let Segment { mapping, shown_path, inode } = segment;
        let mut in_root = self.folder.join("root").into_os_string();
        in_root.push(shown_path);
        // Following this link takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
        let mapped = self.folder.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.limit));
        let links = [self.folder.join("exe")].into_iter().chain(std::iter::once_with(|| self.descriptors()).flatten());
        // Several removed files, or memfds, may have the same name.
        let leads_there = |link: &PathBuf| {
            fs::read_link(link).is_ok_and(|target| target == *shown_path)
                && link.metadata().is_ok_and(|file| file.ino() == *inode)
        };
        [in_root.into(), mapped].into_iter().chain(links.filter(leads_there)).find_map(open_regular)
    }

    /// Opens the files that the process has open, and that are or were at `path`.
    pub fn open_descriptors(&self, path: &str) -> impl Iterator<Item = File> {
        let is_at_path = |target: PathBuf| without_deleted(target.as_os_str().as_bytes()) == path.as_bytes();
        self.descriptors().filter(move |link| fs::read_link(link).is_ok_and(is_at_path)).filter_map(open_regular)
    }

    fn descriptors(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.folder.join("fd")).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.path()))
    }

    /// Copies a module's headers and exported symbols from memory. This takes the right to ptrace the process.
    pub fn read_module(&self, segment: &Segment) -> Option<LoadedModule> {
        let memory = File::open(self.folder.join("mem")).ok()?;
        LoadedModule::read(&segment.mapping, &|address, bytes| memory.read_exact_at(bytes, address).is_ok())
    }
}

/// Opening a pipe or a device could wait for ever.
fn open_regular(path: PathBuf) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

impl Segment {
    fn of(line: MapsLine) -> Self {
        let mapping = Mapping {
            start: line.range.start,
            limit: line.range.end,
            file_offset: line.offset,
            path: String::from_utf8_lossy(without_deleted(line.path)).into_owned(),
            ..Mapping::default()
        };
        Self { mapping, inode: line.inode, shown_path: OsStr::from_bytes(line.path).into() }
    }
}
