//! Reaching the file that a module was loaded from, also after it was moved, replaced or removed, and making sure that
//! it is that file. It runs in an exclusive task.

use std::ffi::{CStr, CString};

use heapprof_format::procfs::{MapsLine, without_deleted};
use heapprof_format::{Mapping, MappingId, Profile};
use heapprof_symbols::{Elf, LoadedModule, Unusable};

use crate::base::exclusive;
use crate::base::thread::Guard;
use crate::stacks::modules::{self, Details};
use crate::sys::procfs::{Lines, NumberedEntries};
use crate::sys::{self, Errno, Fd, MemoryReader, process};

/// The module of one of a profile's mappings.
pub struct ModuleFile {
    pub mapping: Mapping,
    is_executable: bool,
    details: Option<Details>,
}

impl ModuleFile {
    pub fn of(profile: &Profile, id: MappingId) -> Self {
        let (mapping, details) = (profile[id].clone(), modules::details_of(profile, id, &Guard::enter()));
        Self { is_executable: mapping.path == profile.mappings[0].path, mapping, details }
    }

    /// Calls `job` with the file. If it cannot be reached, this returns what is wrong with its own path.
    pub fn with_file(&self, mut job: impl FnMut(Elf)) -> Result<(), Unusable> {
        let mut try_path = |path: &CStr| {
            exclusive::owning(sys::map_file(path).map_err(cause_of)?, |bytes| {
                Elf::parse(bytes)
                    .ok()
                    .filter(|file| self.is_build(&file.build_id(), || file.fingerprint()))
                    .map(&mut job)
                    .ok_or(Unusable::AnotherBuild)
            })
        };
        try_path(&c_string(self.mapping.path.as_str())).or_else(|cause| {
            let is_reached = self.other_paths().iter().any(|path| try_path(path).is_ok());
            if is_reached { Ok(()) } else { Err(cause) }
        })
    }

    /// Copies the module's exported symbols from memory. Returns `None` once it has been unloaded.
    pub fn copy_from_memory(&self) -> Option<LoadedModule> {
        self.details.filter(|details| details.is_loaded)?;
        let reader = MemoryReader::by_file().or_else(|| MemoryReader::by_call(process::thread_id()?))?;
        let copy = exclusive::owning(reader, |reader| {
            LoadedModule::read(&self.mapping, &|address, bytes| reader.read(address as usize, bytes) == bytes.len())
        });
        copy.filter(|copy| self.is_build(&copy.build_id, || copy.fingerprint))
    }

    fn is_build(&self, build_id: &str, fingerprint: impl FnOnce() -> u64) -> bool {
        let has_fingerprint = || self.details.is_some_and(|details| details.fingerprint == fingerprint());
        build_id == self.mapping.build_id && (!build_id.is_empty() || has_fingerprint())
    }

    /// The paths by which the kernel may still lead to the file.
    fn other_paths(&self) -> Vec<CString> {
        let mut paths = Vec::from_iter(self.is_executable.then(|| c"/proc/thread-self/exe".to_owned()));
        // Anyone may read this link, and so learn where the file was moved. Following it takes CAP_SYS_ADMIN or
        // CAP_CHECKPOINT_RESTORE.
        let link = map_files_link(self.mapping.start);
        let present_path = link.as_deref().and_then(target_of);
        paths.extend(present_path.clone().map(c_string).into_iter().chain(link));
        // No other file of the program's is opened, since closing it again would release the program's locks on it.
        let is_own = |target: Vec<u8>| {
            without_deleted(&target) == self.mapping.path.as_bytes() || Some(&target) == present_path.as_ref()
        };
        paths.extend(descriptor_links(|link| target_of(link).is_some_and(is_own)));
        paths
    }
}

fn cause_of(error: Errno) -> Unusable {
    match error {
        Errno(libc::ENOENT | libc::ENOTDIR) => Unusable::Gone,
        _ => Unusable::Unreadable(error.to_string()),
    }
}

fn c_string(path: impl Into<Vec<u8>>) -> CString {
    CString::new(path).unwrap_or_default()
}

fn target_of(link: &CStr) -> Option<Vec<u8>> {
    let mut target = [0; libc::PATH_MAX as usize];
    sys::read_link(link, &mut target).ok().map(|length| target[..length].to_vec())
}

/// The link to the file that is mapped at `address`. Its name has the kernel's range, which `mprotect` may have split.
fn map_files_link(address: u64) -> Option<CString> {
    let range_at_address = || {
        let mut lines = Lines::open(c"/proc/self/maps").ok()?;
        loop {
            let line = MapsLine::parse(lines.next().ok()??);
            if let Some(line) = line.filter(|line| line.range.contains(&address)) {
                return Some(line.range);
            }
        }
    };
    range_at_address().map(|range| c_string(format!("/proc/self/map_files/{:x}-{:x}", range.start, range.end)))
}

/// The links in `/proc` of those of the program's descriptors that are wanted.
fn descriptor_links(is_wanted: impl Fn(&CStr) -> bool) -> Vec<CString> {
    let Ok(folder) = Fd::open(c"/proc/thread-self/fd", libc::O_RDONLY | libc::O_DIRECTORY, 0) else {
        return Vec::new();
    };
    exclusive::owning(folder, |folder| {
        let Ok(mut entries) = NumberedEntries::of(folder) else { return Vec::new() };
        let numbers = std::iter::from_fn(|| entries.next().ok()?);
        numbers
            .map(|number| c_string(format!("/proc/thread-self/fd/{number}")))
            .filter(|link| is_wanted(link))
            .collect()
    })
}
