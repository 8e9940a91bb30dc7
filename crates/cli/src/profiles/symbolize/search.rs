//! Searches for a mapping's file and for its separate debug file.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Once;

use heapprof_format::Mapping;
use heapprof_symbols::Elf;

use super::MappingInfo;
use super::debuginfod::{Artifact, Debuginfod};
use super::elf_file::ElfFile;
use crate::util::output::warn;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Why addresses go without names.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Problem {
    NoMappings,
    /// No file was found at any of the paths that were tried.
    Missing,
    /// A file was found, but its build id is not the profile's.
    OtherBuildId,
    /// The profile has no build id, and its return addresses do not fit the file.
    OtherCode,
    /// The profile has no build id, and the file was written after it.
    Newer,
    /// The right file was found, but no symbol in it covers the address.
    Stripped,
}

impl Problem {
    pub fn describe(self, files: &str) -> String {
        const REMEDY: &str = "pass the build that ran with --exe, or its folder with --debug-dir";
        match self {
            Self::NoMappings => "the profile lists no files, so addresses have no names: pass --exe PROGRAM".into(),
            Self::Missing => format!("cannot open {files}, so addresses show as module+offset: {REMEDY}"),
            Self::OtherBuildId => {
                format!("the build id of {files} differs from the profile's, so nothing is taken from there: {REMEDY}")
            }
            Self::OtherCode => format!("the profile's addresses do not fit this build of {files}: {REMEDY}"),
            Self::Newer => format!(
                "{files} changed after the profile was written, so addresses show as module+offset: {REMEDY} \
                 (also if it is the same build)"
            ),
            Self::Stripped => format!(
                "no symbol covers some addresses in {files}, which show as module+offset: install the debug symbols \
                 (Debian's -dbgsym packages), set DEBUGINFOD_URLS or pass --debug-dir"
            ),
        }
    }
}

/// The files that describe one program or library.
pub struct Module {
    /// The file that was mapped, or its debug file if only that was found.
    pub code: Rc<ElfFile>,
    pub debug: Option<Rc<ElfFile>>,
    /// The file of DWARF that `dwz` factored out of several debug files.
    supplement: Option<Rc<ElfFile>>,
    pub chosen_by_user: bool,
}

impl Module {
    /// The best source of names and lines: the debug file if there is one.
    pub fn debug_elf(&self) -> Elf<'_> {
        self.debug.as_ref().unwrap_or(&self.code).elf().with_supplement(self.supplement.as_deref().map(ElfFile::elf))
    }
}

#[derive(Default)]
pub struct Search {
    /// The files that `--exe` named.
    pub given: Vec<Rc<ElfFile>>,
    /// The folders that `--debug-dir` named.
    pub folders: Vec<PathBuf>,
    /// The pids of running processes, whose view of the file system may not be ours.
    pub processes: Vec<u32>,
    debuginfod: Debuginfod,
}

/// The mapping's GNU build id, if it has one. Go puts an id of its own in the same field. Only hexadecimal digits are
/// accepted, because an id becomes part of paths and URLs.
pub fn build_id_of(mapping: &Mapping) -> Option<&str> {
    Some(mapping.build_id.as_str()).filter(|id| id.len() > 2 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn open(path: PathBuf) -> Option<Rc<ElfFile>> {
    static OUT_OF_MEMORY: Once = Once::new();
    let file = ElfFile::open(&path);
    // The search goes on as if the file were not there, and its own advice would then mislead.
    if file.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
        let advice = "raise `ulimit -v` before trying any other remedy for missing names";
        OUT_OF_MEMORY.call_once(|| warn(format_args!("out of memory: cannot map {}: {advice}", path.display())));
    }
    file.ok().map(Rc::new)
}

/// Appends `path` to `folder`, even if `path` is absolute.
fn under(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

impl Search {
    pub fn find(&mut self, mapping: &Mapping, info: MappingInfo) -> Result<Module, Problem> {
        let (code, chosen_by_user) = match build_id_of(mapping) {
            Some(build_id) => (self.find_by_build_id(mapping, info, build_id)?, false),
            None => match self.chosen_for(mapping, info).next() {
                Some(file) => (file, true),
                None => (self.in_place(mapping).next().ok_or(Problem::Missing)?, false),
            },
        };
        let debug = if code.elf().has_dwarf() { None } else { self.find_debug_file(&code, mapping) };
        let supplement = self.find_supplement(debug.as_ref().unwrap_or(&code));
        Ok(Module { code, debug, supplement, chosen_by_user })
    }

    /// The files that the user may have meant for this mapping, the likeliest first.
    fn chosen_for(&self, mapping: &Mapping, info: MappingInfo) -> impl Iterator<Item = Rc<ElfFile>> {
        let name = mapping.file_name().trim_end_matches(" (deleted)");
        let name_of = |file: &ElfFile| file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let same_name = self.given.iter().filter(move |file| name_of(file) == name);
        let program = self.given.iter().filter(move |file| info.is_executable && !name_of(file).contains(".so"));
        let in_folders = self.folders.iter().flat_map(move |dir| [under(dir, mapping.path.as_ref()), dir.join(name)]);
        same_name.chain(program).cloned().chain(in_folders.filter_map(open))
    }

    /// The files at the mapping's own path, as each process sees it and then as we do.
    fn in_place(&self, mapping: &Mapping) -> impl Iterator<Item = Rc<ElfFile>> {
        let in_processes = self.roots().map(|root| under(&root, mapping.path.as_ref()));
        in_processes.chain([mapping.path.clone().into()]).filter_map(open)
    }

    /// The root folder of each running process.
    fn roots(&self) -> impl Iterator<Item = PathBuf> {
        self.processes.iter().map(|pid| format!("/proc/{pid}/root").into())
    }

    fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        let in_processes = self.roots().map(|root| under(&root, system));
        self.folders.iter().cloned().chain(in_processes).chain([system.into()])
    }

    fn find_by_build_id(
        &mut self,
        mapping: &Mapping,
        info: MappingInfo,
        build_id: &str,
    ) -> Result<Rc<ElfFile>, Problem> {
        let expected: Vec<_> = self.chosen_for(mapping, info).chain(self.in_place(mapping)).collect();
        // A running program's executable can be read even after it was replaced on disk.
        let running = self.processes.iter().filter_map(|pid| open(format!("/proc/{pid}/exe").into()));
        let mut matching: Vec<_> = self.given.iter().chain(&expected).cloned().chain(running).collect();
        matching.retain(|file| file.build_id == build_id);
        let found = matching.iter().find(|file| file.elf().has_code()).or(matching.first()).cloned();
        found
            .or_else(|| self.installed(build_id))
            .or_else(|| self.download(build_id, Artifact::Executable))
            .or_else(|| self.download(build_id, Artifact::DebugInfo))
            .ok_or(if expected.is_empty() { Problem::Missing } else { Problem::OtherBuildId })
    }

    /// Looks in the `.build-id` tree of each debug folder.
    fn installed(&self, build_id: &str) -> Option<Rc<ElfFile>> {
        let (first, rest) = build_id.split_at_checked(2)?;
        let paths = self.debug_folders().map(|folder| folder.join(format!(".build-id/{first}/{rest}.debug")));
        paths.filter_map(open).find(|file| file.build_id == build_id)
    }

    fn download(&mut self, build_id: &str, artifact: Artifact) -> Option<Rc<ElfFile>> {
        self.debuginfod.fetch(build_id, artifact).map(Rc::new)
    }

    fn find_debug_file(&mut self, code: &ElfFile, mapping: &Mapping) -> Option<Rc<ElfFile>> {
        let is_same_build = |file: &Rc<ElfFile>| !code.build_id.is_empty() && file.build_id == code.build_id;
        let name = mapping.file_name();
        let in_folders = self.folders.iter().flat_map(|dir| [dir.join(format!("{name}.debug")), dir.join(name)]);
        let mut chosen = self.given.iter().cloned().chain(in_folders.filter_map(open));
        let chosen = chosen.find(|file| is_same_build(file) && file.path != code.path);
        chosen
            .or_else(|| self.installed(&code.build_id))
            .or_else(|| self.linked(code, mapping))
            .or_else(|| self.download(&code.build_id, Artifact::DebugInfo))
    }

    /// Follows `.gnu_debuglink` to the places where gdb looks.
    fn linked(&self, code: &ElfFile, mapping: &Mapping) -> Option<Rc<ElfFile>> {
        let (name, checksum) = code.elf().debug_link()?;
        let name = Path::new(OsStr::from_bytes(name));
        let (beside, original) = (code.path.parent()?, Path::new(&mapping.path).parent()?);
        let elsewhere = self.debug_folders().flat_map(|folder| [under(&folder, original), folder]);
        let folders = [beside.into(), beside.join(".debug")].into_iter().chain(elsewhere);
        let is_match = |file: &ElfFile| {
            if code.build_id.is_empty() { file.checksum() == checksum } else { file.build_id == code.build_id }
        };
        let mut files = folders.filter_map(|folder: PathBuf| open(folder.join(name)));
        files.find(|file| file.path != code.path && is_match(file))
    }

    /// Follows `.gnu_debugaltlink`.
    fn find_supplement(&mut self, debug: &ElfFile) -> Option<Rc<ElfFile>> {
        let (path, build_id) = debug.elf().supplement_link()?;
        let path = Path::new(OsStr::from_bytes(path));
        let beside = debug.path.canonicalize().ok().and_then(|real| Some(real.parent()?.join(path)));
        let moved = path.strip_prefix(SYSTEM_DEBUG_FOLDER).unwrap_or(path);
        let paths = beside.into_iter().chain(self.debug_folders().map(|folder| under(&folder, moved)));
        let found = paths.filter_map(open).find(|file| file.build_id == build_id);
        found.or_else(|| self.installed(&build_id)).or_else(|| self.download(&build_id, Artifact::DebugInfo))
    }
}
