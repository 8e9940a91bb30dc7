//! Reaching the file that a module was loaded from, also after it was moved, replaced or removed, and making sure that
//! it is that file. It runs in an exclusive task.

use std::cell::OnceCell;
use std::ffi::{CStr, CString};

use heapprof_format::{Mapping, MappingId, Profile};
use heapprof_symbols::{Elf, LoadedModule, Unusable};

use super::proc_links::ProcLinks;
use crate::base::exclusive;
use crate::base::thread::Guard;
use crate::stacks::modules::{self, Details};
use crate::sys::{self, Errno, MemoryReader, process};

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
    pub fn with_file(&self, links: &OnceCell<ProcLinks>, mut job: impl FnMut(Elf)) -> Result<(), Unusable> {
        let mut try_path = |path: &CStr| {
            exclusive::owning(sys::map_file(path).map_err(cause_of)?, |bytes| {
                let file = Elf::parse(bytes).ok().filter(|file| self.is_build(&file.build_id(), || file.fingerprint()));
                file.map(&mut job).ok_or(Unusable::AnotherBuild)
            })
        };
        try_path(&CString::new(self.mapping.path.as_str()).unwrap_or_default()).or_else(|cause| {
            let is_reached = self.is_executable && try_path(c"/proc/thread-self/exe").is_ok()
                || links.get_or_init(ProcLinks::read).paths_to(&self.mapping).iter().any(|path| try_path(path).is_ok());
            if is_reached { Ok(()) } else { Err(cause) }
        })
    }

    /// Copies the module's exported symbols from memory. Returns `None` once it has been unloaded.
    pub fn copy_from_memory(&self) -> Option<LoadedModule> {
        self.details.filter(|details| details.is_loaded)?;
        // A seccomp filter that was there before us may kill the process for this call, which few programs make.
        let by_call = || MemoryReader::by_call(process::thread_id().filter(|_| process::has_no_seccomp_filter())?);
        let reader = MemoryReader::by_file().or_else(by_call)?;
        let copy = exclusive::owning(reader, |reader| {
            LoadedModule::read(&self.mapping, &|address, bytes| reader.read(address as usize, bytes) == bytes.len())
        });
        copy.filter(|copy| self.is_build(&copy.build_id, || copy.fingerprint))
    }

    fn is_build(&self, build_id: &str, fingerprint: impl FnOnce() -> u64) -> bool {
        let has_fingerprint = || self.details.is_some_and(|details| details.fingerprint == fingerprint());
        build_id == self.mapping.build_id && (!build_id.is_empty() || has_fingerprint())
    }
}

fn cause_of(error: Errno) -> Unusable {
    match error {
        Errno(libc::ENOENT | libc::ENOTDIR) => Unusable::Gone,
        _ => Unusable::Unreadable(error.to_string()),
    }
}
