//! Split DWARF. The module keeps only the lines and a skeleton of each compilation unit. The unit's functions are in
//! a `.dwo` file of its own, or in one `.dwp` package for the whole module. A unit is known by its 64-bit id.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{DebugInfo, Dwarf, DwarfPackage, DwoId, LittleEndian, SectionId};
use object::{Object, ObjectSection};

use crate::Elf;
use crate::dwarf::{Reader, Sections};

/// Where to look for one module's split DWARF.
pub struct SplitFiles<'a> {
    /// The paths that the module or its debug file has, or once had. Files are looked for beside each.
    pub module_paths: &'a [PathBuf],
    /// Maps a file, if there is one.
    pub map: &'a dyn Fn(&Path) -> Option<&'a [u8]>,
}

/// Loads the split units of one module, as they are asked for.
pub(crate) struct SplitUnits<'a, 'files> {
    files: &'a SplitFiles<'files>,
    sections: &'a Sections,
    packages: OnceCell<Vec<DwarfPackage<Reader<'a>>>>,
}

impl<'a, 'files> SplitUnits<'a, 'files> {
    pub fn new(files: &'a SplitFiles<'files>, sections: &'a Sections) -> Self {
        Self { files, sections, packages: OnceCell::new() }
    }

    pub fn load(&self, skeleton: &SplitDwarfLoad<Reader<'a>>) -> Option<Arc<Dwarf<Reader<'a>>>> {
        let mut packages = self.packages.get_or_init(|| self.find_packages()).iter();
        let packaged = packages.find_map(|package| package.find_cu(skeleton.dwo_id, &skeleton.parent).ok()?);
        packaged.or_else(|| self.find_object(skeleton)).map(Arc::new)
    }

    fn open(&self, path: &Path) -> Option<Elf<'files>> {
        Elf::parse((self.files.map)(path)?).ok()
    }

    fn find_packages(&self) -> Vec<DwarfPackage<Reader<'a>>> {
        let package_beside = |module: &PathBuf| {
            let file = self.open(&module.with_added_extension("dwp"))?;
            let section = |id: SectionId| Ok::<_, gimli::Error>(self.sections.named(&file, id.dwo_name()));
            DwarfPackage::load(section, Reader::new(&[], LittleEndian)).ok()
        };
        self.files.module_paths.iter().filter_map(package_beside).collect()
    }

    /// Looks for the `.dwo` where the compiler wrote it, and then beside the module.
    fn find_object(&self, skeleton: &SplitDwarfLoad<Reader<'a>>) -> Option<Dwarf<Reader<'a>>> {
        let as_path = |text: Reader<'a>| Path::new(OsStr::from_bytes(text.slice()));
        let name = as_path(skeleton.path?);
        let written = skeleton.comp_dir.map_or(Path::new(""), as_path).join(name);
        let file_name = name.file_name()?;
        let folders = self.files.module_paths.iter().filter_map(|module| module.parent());
        let beside = folders.flat_map(|folder| [folder.join(name), folder.join(file_name)]);

        let mut paths = [written].into_iter().chain(beside);
        let mut dwarf = paths.find_map(|path| self.unit_in(&self.open(&path)?, skeleton.dwo_id))?;
        dwarf.make_dwo(&skeleton.parent);
        Some(dwarf)
    }

    /// The file's DWARF, cut so that the unit with this id comes first, where addr2line expects it. Units of types may
    /// come before it, and gcc gives each of those a section of its own.
    fn unit_in(&self, file: &Elf<'files>, id: DwoId) -> Option<Dwarf<Reader<'a>>> {
        let mut dwarf = self.sections.dwarf(file, SectionId::dwo_name);
        let is_info = |name: &str| Some(name) == SectionId::DebugInfo.dwo_name();
        for section in file.file.sections().filter(|section| section.name().is_ok_and(is_info)) {
            let contents = self.sections.contents(section);
            let mut headers = DebugInfo::from(contents).units();
            while let Ok(Some(header)) = headers.next() {
                if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)) {
                    dwarf.debug_info = contents.range_from(header.debug_info_offset()?.0..).into();
                    return Some(dwarf);
                }
            }
        }
        None
    }
}
