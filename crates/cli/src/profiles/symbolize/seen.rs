//! What was taken from a process while it ran, to name a module whose file is no longer at its path.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use heapprof_format::Mapping;
use heapprof_symbols::LoadedModule;

use super::elf_file::ElfFile;
use crate::process::mapped::{MappedCode, Segment};

#[derive(Clone)]
pub struct SeenModule {
    /// Where the process had the code, and the path that its file had then. It has no build id.
    pub mapping: Mapping,
    pub source: SeenSource,
}

#[derive(Clone)]
pub enum SeenSource {
    File(Arc<File>),
    /// The file could not be reached, so only the exported functions have names.
    Memory(Arc<LoadedModule>),
}

impl SeenModule {
    pub fn take(code: &MappedCode, segment: &Segment) -> Option<Self> {
        let file = code.open(segment).map(|file| SeenSource::File(file.into()));
        let source = file.or_else(|| Some(SeenSource::Memory(code.read_module(segment)?.into())))?;
        Some(Self { mapping: segment.mapping.clone(), source })
    }

    /// A file that is or was at `path`, and is not known to be mapped at any address.
    pub fn unmapped(path: String, file: File) -> Self {
        Self { mapping: Mapping { path, ..Mapping::default() }, source: SeenSource::File(file.into()) }
    }

    /// Takes whatever a running process now has at the address of `mapping`. If a build id can tell them apart, this
    /// also takes its open files of that name, since the module may have been unloaded.
    pub(super) fn in_process(code: &MappedCode, mapping: &Mapping) -> Vec<Self> {
        let segment = code.segments.iter().find(|segment| holds_start(&segment.mapping, mapping));
        let mut modules = Vec::from_iter(segment.and_then(|segment| Self::take(code, segment)));
        if !mapping.build_id.is_empty() {
            modules.extend(code.open_held(&mapping.path).map(|file| Self::unmapped(mapping.path.clone(), file)));
        }
        modules
    }

    /// Returns the file, if this is the module of `mapping`.
    pub(super) fn file_of(&self, mapping: &Mapping) -> Option<ElfFile> {
        let SeenSource::File(file) = &self.source else { return None };
        self.may_be(mapping).then_some(())?;
        ElfFile::map(file, mapping.path.as_ref()).ok().filter(|file| file.build_id == mapping.build_id)
    }

    /// Returns the copy from memory, if this is the module of `mapping`.
    pub(super) fn copy_of(&self, mapping: &Mapping) -> Option<Arc<LoadedModule>> {
        let SeenSource::Memory(copy) = &self.source else { return None };
        let is_same = holds_start(&self.mapping, mapping) && self.may_be(mapping) && copy.build_id == mapping.build_id;
        is_same.then(|| copy.clone())
    }

    /// Whether all but the build id fits. Another module may have had the same address, so without a build id the path
    /// must be the same too.
    fn may_be(&self, mapping: &Mapping) -> bool {
        let (is_here, has_path) = (holds_start(&self.mapping, mapping), self.mapping.path == mapping.path);
        if !mapping.build_id.is_empty() {
            return is_here || has_path;
        }
        let is_unmapped = self.mapping.start == self.mapping.limit;
        let is_linked = || fs::canonicalize(&mapping.path).is_ok_and(|real| real == Path::new(&self.mapping.path));
        (is_here || is_unmapped) && (has_path || is_linked())
    }
}

fn holds_start(seen: &Mapping, mapping: &Mapping) -> bool {
    (seen.start..seen.limit).contains(&mapping.start)
}
