//! What the dynamic loader knows about the modules, and the paths of their files.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};
use spin::Once;

use super::dynamic::{DT_NEEDED, Dynamic};
pub use super::image::Image;
use crate::sys::{self, process};

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const LinkMap,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    rest: [u64; 8],
}

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// Missing before glibc 2.35, where only the modules of the start-up are known.
static FIND_OBJECT: Once<Option<FindObject>> = Once::new();

/// Takes the loader's lock, so it is for start-up only.
pub fn prepare() {
    let function = symbol(libc::RTLD_DEFAULT, c"_dl_find_object");
    // SAFETY: this is the function's type.
    FIND_OBJECT.call_once(|| function.map(|address| unsafe { std::mem::transmute::<usize, FindObject>(address) }));
}

/// `dlsym`, without leaving an error for the program's next `dlerror`. Takes the loader's lock.
pub fn symbol(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // A search that fails allocates, and the program's own malloc may not bear that: many call `dlsym` themselves.
    let defines = |module: Dynamic| module.definition(name.to_bytes()).is_some();
    let mut later = dynamic_sections().skip_while(|module| !module.is_own()).skip(1);
    if scope == libc::RTLD_DEFAULT && !dynamic_sections().any(defines)
        || scope == libc::RTLD_NEXT && !later.any(defines)
    {
        return None;
    }
    // SAFETY: the name ends with a NUL, and callers pass a real or a pseudo handle.
    unsafe {
        let address = libc::dlsym(scope, name.as_ptr()) as usize;
        if address == 0 {
            // The first call formats the message, and the second frees it.
            libc::dlerror();
            libc::dlerror();
        }
        (address != 0).then_some(address)
    }
}

/// The entry in `.dynsym` for the function at `address`. Takes the loader's lock.
pub fn symbol_entry(address: usize) -> Option<*mut libc::Elf64_Sym> {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut info, mut symbol) = (std::mem::MaybeUninit::<libc::Dl_info>::zeroed(), std::ptr::null_mut());
    // SAFETY: both buffers have the types that the flag implies.
    let found = unsafe { libc::dladdr1(address as *const c_void, info.as_mut_ptr(), &mut symbol, RTLD_DL_SYMENT) };
    (found != 0 && !symbol.is_null()).then_some(symbol.cast())
}

/// The range of the module that has code at `address`. Takes the loader's lock on a glibc without `_dl_find_object`.
pub fn code_around(address: usize) -> std::ops::Range<usize> {
    if let Some(module) = module_at(address) {
        return module.range();
    }
    let mut found = 0..0;
    each_module(|image, _| {
        let mut segments = image.code_segments().map(|segment| image.pages(segment));
        found = segments.find(|pages| pages.contains(&address)).unwrap_or(found.clone());
    });
    found
}

/// Whether a loaded module names a library that begins with `prefix` among those it needs. For start-up only.
pub fn is_needed(prefix: &[u8]) -> bool {
    // SAFETY: the offsets are from the module's own section.
    dynamic_sections().any(|module| module.values(DT_NEEDED).any(|at| unsafe { module.string(at) }.starts_with(prefix)))
}

/// Those of the loaded modules, in order. For start-up only.
fn dynamic_sections() -> impl Iterator<Item = Dynamic> {
    #[repr(C)]
    struct Rendezvous {
        version: c_int,
        first: *const LinkMap,
    }
    unsafe extern "C" {
        static _r_debug: Rendezvous;
    }
    // SAFETY: no other thread changes the list yet.
    unsafe {
        let modules = std::iter::successors(_r_debug.first.as_ref(), |module| module.next.as_ref());
        modules.filter_map(|module| Dynamic::at(module.dynamic, module.bias))
    }
}

/// Visits each loaded module with its name. Takes the loader's lock, so it is for start-up only.
pub fn each_module(mut visit: impl FnMut(Image, &[u8])) {
    TargetSharedLibrary::each(|library| {
        let bias = library.virtual_memory_bias().0;
        let Some(first) = library.segments().find(|segment| segment.is_load()) else { return };
        // SAFETY: that is the module's first segment.
        if let Some(image) = unsafe { Image::at(bias.wrapping_add(first.stated_virtual_memory_address().0), bias) } {
            visit(image, library.name().as_bytes());
        }
    });
}

/// A module as `_dl_find_object` gives it.
pub struct Module(FoundObject);

pub fn can_find_modules() -> bool {
    FIND_OBJECT.get().is_some_and(Option::is_some)
}

/// The module that holds `address`. Takes no lock.
pub fn module_at(address: usize) -> Option<Module> {
    let (find, mut found) = ((*FIND_OBJECT.get()?)?, FoundObject::default());
    // SAFETY: the buffer is as large as the function's result.
    (unsafe { find(address, &mut found) } == 0 && found.link_map != 0).then_some(Module(found))
}

impl Module {
    /// The block that the loader frees when it has unloaded the module.
    pub fn link_map(&self) -> usize {
        self.0.link_map
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        self.0.start..self.0.end
    }

    /// # Safety
    /// The module must stay loaded while the results are in use.
    pub unsafe fn image_and_name(&self) -> Option<(Image, &[u8])> {
        // SAFETY: a loaded module's link map is valid, and has a name.
        unsafe {
            let link_map = &*(self.0.link_map as *const LinkMap);
            Some((Image::at(self.0.start, link_map.bias)?, CStr::from_ptr(link_map.name).to_bytes()))
        }
    }
}

/// The absolute path of a module that the loader calls `name`, in `buffer` or in `name`.
pub fn path_of<'a>(image: Image, name: &'a [u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let first = image.of_type(libc::PT_LOAD).next().map_or(0..0, |segment| image.pages(segment));
    if first.start == process::auxiliary(libc::AT_SYSINFO_EHDR) {
        return b"[vdso]";
    }
    if name.starts_with(b"/") && !name.starts_with(b"/proc/") {
        return name;
    }
    // The kernel knows the file, wherever the program was when it loaded it and however it was started.
    let mut link = [0; 64];
    _ = write!(&mut link[..], "/proc/self/map_files/{:x}-{:x}", first.start, first.end);
    let mut length = sys::read_link(CStr::from_bytes_until_nul(&link).unwrap_or_default(), buffer).ok();
    if name.is_empty() && length.is_none() {
        length = sys::read_link(c"/proc/self/exe", buffer).ok();
    }
    match length {
        Some(length) => buffer[..length].strip_suffix(b" (deleted)").unwrap_or(&buffer[..length]),
        None if name.is_empty() => from_working_directory(executed_path(), buffer),
        None => from_working_directory(name, buffer),
    }
}

fn executed_path() -> &'static [u8] {
    match process::auxiliary(libc::AT_EXECFN) {
        0 => b"",
        // SAFETY: the kernel left a string there, at the top of the stack.
        address => unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes(),
    }
}

fn from_working_directory<'a>(name: &'a [u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let Some(length) = process::working_directory(buffer).ok().filter(|_| !name.starts_with(b"/")) else { return name };
    let Some([slash, rest @ ..]) = buffer.get_mut(length..length + 1 + name.len()) else { return name };
    *slash = b'/';
    rest.copy_from_slice(name);
    &buffer[..length + 1 + name.len()]
}
