//! Finding out whether a module has an allocator, and where its functions are. For a program that has none, this looks
//! at little more than what the loader has just touched.

use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use super::Refusal;
use super::code::Code;
use super::families::{self, CORE, FAMILIES, Family, Group, OPERATORS, SANITIZERS, STANDARD, Traces};
use super::module::{self, Module, Symbol};
use crate::hooks::entry::Shape;
use crate::sys::{self, Fd};

/// The most that is read on a mere suspicion: symbols, and bytes of constants.
const FEW_SYMBOLS: usize = 4096;
const FEW_CONSTANTS: u64 = 1 << 20;
/// Every Rust program imports these. One that is under suspicion is searched whatever its size.
const RUST_IMPORTS: &str = "__xpg_strerror_r pthread_getattr_np _Unwind_GetIP";
/// A function that is no longer than this can only return a constant.
const TRIVIAL_BYTES: usize = 10;

pub struct Function {
    pub name: String,
    pub extent: Range<usize>,
    pub shape: Shape,
    pub may_throw: bool,
    pub is_innermost: bool,
    /// Its entries among the module's dynamic symbols.
    pub exports: Vec<&'static Symbol>,
}

pub struct Allocator<'a> {
    pub code: Code<'a>,
    /// Nothing for one of the program's own making.
    pub family: Option<&'static Family>,
    pub functions: Vec<Function>,
}

/// The functions that the executable's `.symtab` names.
#[derive(Default)]
struct Symbols {
    known: FxHashMap<String, Range<usize>>,
    all: Vec<(usize, bool)>,
    /// Stripping in part leaves the table, without the functions that are not exported.
    has_locals: bool,
}

/// The family that a module's exports show.
pub fn exported_family(module: &Module) -> Option<&'static Family> {
    FAMILIES.iter().find(|family| family.markers().any(|marker| module.export(&marker).is_some()))
}

/// The allocator of a module that comes before us in the search for symbols.
pub fn ahead(module: &Module) -> Result<Option<Allocator<'_>>, Refusal> {
    let exports = |name: &str| module.export(name).is_some();
    let is_executable = module.library.is_none();
    let traces = FAMILIES.iter().filter(|_| is_executable);
    let traced = traces.into_iter().find(|family| family.traces.as_ref().is_some_and(|traces| shows(module, traces)));
    let is_certain = traced.is_some() || CORE.into_iter().any(exports) || exported_family(module).is_some();
    let has_own_operators = exports("_Znwm") && !reaches_known(module, "_Znwm");
    let symbols = match is_executable {
        true if is_certain => Symbols::read(module, usize::MAX),
        // It may keep its malloc to itself.
        true if has_own_operators || !module.imports("malloc") => Symbols::read(module, FEW_SYMBOLS),
        _ => None,
    };
    if !is_certain && !has_own_operators && symbols.as_ref().is_none_or(|symbols| symbols.known.is_empty()) {
        return Ok(None);
    }
    let symbols = symbols.unwrap_or_default();
    let find =
        |name: &str| module.export(name).map(|symbol| module.extent(symbol)).or(symbols.known.get(name).cloned());
    let has = |name: &str| find(name).is_some();
    let has_core = CORE.into_iter().any(has);
    if has_core && SANITIZERS.into_iter().any(has) {
        return Err(Refusal::Sanitizer);
    }
    let marked = FAMILIES.iter().find(|family| family.markers().any(|marker| has(&marker)));
    let family = traced.or(marked);
    if let Some(family) = traced.filter(|family| !symbols.has_locals && !family.markers().any(|marker| has(&marker))) {
        return Err(Refusal::Stripped(family.name));
    }

    let mut names: Vec<_> = families::named(STANDARD, "").filter(|_| has_core).collect();
    names.extend(family.into_iter().flat_map(Family::names).filter(|(name, _)| has_core || name != "strdup"));
    if let Some(family) = traced.filter(|_| !names.iter().any(|(name, _)| has(name))) {
        return Err(Refusal::Renamed(family.name));
    }
    let code = Code::new(module, symbols.all.iter().map(|&(start, _)| start).collect());
    // Operators that go through malloc and free are counted there, which stays right if the compiler inlines them.
    let calls_allocator = |name| {
        let targets: Vec<_> = names.iter().filter_map(|(name, _)| Some(find(name)?.start)).collect();
        find(name).is_some_and(|extent| code.reaches(extent, &targets, is_known))
    };
    let has_inner_operators = family.is_some_and(|family| family.traces.is_some() || family.innermost.is_empty());
    if has_core && has_inner_operators || !calls_allocator("_Znwm") || has_core && !calls_allocator("_ZdlPv") {
        names.extend(families::named(OPERATORS, "").filter(|_| has_core || has("_Znwm")));
    }
    let functions = functions(module, family, names, find)?;
    // Identical code folding gives an empty free the address of any other empty function, whose calls free nothing.
    let is_shared = |function: &&Function| symbols.all.contains(&(function.extent.start, false));
    if let Some(function) = functions.iter().filter(|function| code.does_nothing(&function.extent)).find(is_shared) {
        return Err(Refusal::SharedAddress(function.name.clone()));
    }
    Ok((!functions.is_empty()).then_some(Allocator { code, family, functions }))
}

/// The functions of a library that comes after us, but for those that `ours` exports too.
pub fn behind<'a>(module: &'a Module, ours: &Module) -> Result<Option<Allocator<'a>>, Refusal> {
    let Some(family) = exported_family(module) else { return Ok(None) };
    let names = families::named(STANDARD, "").chain(family.names()).filter(|(name, _)| ours.export(name).is_none());
    let find = |name: &str| module.export(name).map(|symbol| module.extent(symbol));
    let functions = functions(module, Some(family), names.collect(), find)?;
    Ok(Some(Allocator { code: Code::new(module, Vec::new()), family: Some(family), functions }))
}

/// One function for each address that `names` lead to.
fn functions(
    module: &Module,
    family: Option<&Family>,
    names: Vec<(String, &Group)>,
    find: impl Fn(&str) -> Option<Range<usize>>,
) -> Result<Vec<Function>, Refusal> {
    let mut functions: Vec<Function> = Vec::new();
    for (name, group) in names {
        let Some(extent) = find(&name) else { continue };
        let export = module.export(&name);
        if export.is_some_and(|symbol| symbol.st_type() == elf::STT_GNU_IFUNC) || !module.has_code_at(extent.start) {
            return Err(Refusal::NotAFunction(name));
        }
        match functions.iter_mut().find(|known| known.extent.start == extent.start) {
            Some(known) if known.shape != group.shape && extent.len() > TRIVIAL_BYTES => {
                return Err(Refusal::SharedAddress(name));
            }
            Some(known) => {
                known.may_throw |= group.may_throw && known.shape == group.shape;
                known.exports.extend(export);
            }
            None => {
                let is_innermost = family.is_some_and(|family| family.is_innermost(&name));
                let (shape, may_throw, exports) = (group.shape, group.may_throw, export.into_iter().collect());
                functions.push(Function { name, extent, shape, may_throw, is_innermost, exports });
            }
        }
    }
    Ok(functions)
}

fn reaches_known(module: &Module, name: &str) -> bool {
    let reaches = |symbol| Code::new(module, Vec::new()).reaches(module.extent(symbol), &[], is_known);
    module.export(name).is_some_and(reaches)
}

/// Whether calls to a function of this name in another module are counted.
fn is_known(name: &[u8]) -> bool {
    let is_in = |groups: &[Group], name: &[u8]| {
        groups.iter().any(|group| group.names.split(' ').any(|known| known.as_bytes() == name))
    };
    let is_of = |family: &Family| {
        let mut bare = family.prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        bare.any(|bare| is_in(STANDARD, bare) || is_in(family.groups, bare))
    };
    FAMILIES.iter().any(is_of)
}

fn shows(module: &Module, traces: &Traces) -> bool {
    let thread_bytes = module.image.of_type(libc::PT_TLS).next().map_or(0, |segment| segment.p_filesz);
    if thread_bytes < traces.thread_bytes || !module.imports(traces.imports) {
        return false;
    }
    // Older linkers put the constants among the code.
    let without = if module.segments(libc::PF_R, libc::PF_W | libc::PF_X).count() > 0 { libc::PF_X } else { 0 };
    let constants = || module.segments(libc::PF_R, libc::PF_W | without);
    let is_cheap = constants().map(|segment| segment.p_filesz).sum::<u64>() <= FEW_CONSTANTS;
    let is_likely = || traces.thread_bytes >= 1024 || module.export("malloc").is_some() || module.imports(RUST_IMPORTS);
    let finder = memchr::memmem::Finder::new(traces.text);
    (is_cheap || is_likely())
        && constants().filter_map(|segment| module.image.contents(segment)).any(|bytes| finder.find(bytes).is_some())
}

impl Symbols {
    /// Nothing if the executable is stripped or cannot be read, or has more than `limit` symbols.
    fn read(module: &Module, limit: usize) -> Option<Self> {
        let mut buffer = vec![0; libc::PATH_MAX as usize];
        // A program that was started through the loader is not /proc/self/exe.
        let own_path = std::ffi::CString::new(crate::unwind::loader::path_of(module.image, b"", &mut buffer)).ok()?;
        [c"/proc/self/exe", &own_path].into_iter().find_map(|path| {
            let bytes = sys::map_file(&Fd::open(path, libc::O_RDONLY | libc::O_NONBLOCK, 0).ok()?).ok()?;
            is_file_of(module, &bytes).then(|| Self::parse(module, &bytes, limit))
        })?
    }

    fn parse(module: &Module, file: &[u8], limit: usize) -> Option<Self> {
        let sections = elf::FileHeader64::<LE>::parse(file).ok()?.section_headers(LE, file).ok()?;
        let table = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_SYMTAB)?;
        let entries = Some(module::items::<Symbol>(table.data(LE, file).ok()?)).filter(|all| all.len() <= limit)?;
        let strings = sections.get(table.sh_link(LE) as usize)?.data(LE, file).ok()?;

        let standard = [STANDARD, OPERATORS].into_iter().flat_map(|groups| families::named(groups, ""));
        let names = standard.chain(FAMILIES.iter().flat_map(Family::names)).map(|(name, _)| name);
        let wanted: rustc_hash::FxHashSet<_> =
            names.chain(SANITIZERS.map(String::from)).map(String::into_bytes).collect();
        let mut symbols = Self::default();
        for symbol in entries.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && module::is_defined(symbol)) {
            let (name, extent) = (module::name_in(strings, symbol), module.extent(symbol));
            let may_free = extent.len() > TRIVIAL_BYTES || wanted.contains(name) || sounds_like_free(name);
            symbols.all.push((extent.start, may_free));
            symbols.has_locals |= symbol.st_bind() == elf::STB_LOCAL;
            if wanted.contains(name) {
                symbols.known.insert(String::from_utf8_lossy(name).into(), extent);
            }
        }
        Some(symbols)
    }
}

fn sounds_like_free(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    ["free", "delete", "dealloc", "release"].iter().any(|word| name.contains(word))
}

/// Whether the file has the module's program headers and notes, among which is its build id.
fn is_file_of(module: &Module, file: &[u8]) -> bool {
    let mut parts = module.image.of_type(libc::PT_PHDR).chain(module.image.of_type(libc::PT_NOTE));
    parts.all(|part| {
        module.image.contents(part)
            == file.get(part.p_offset as usize..).and_then(|rest| rest.get(..part.p_filesz as usize))
    })
}
