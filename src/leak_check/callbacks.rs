//! The functions that a program may define to instruct LeakSanitizer.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use object::read::elf::FileHeader;
use object::{LittleEndian as LE, elf};

use crate::base::exclusive;
use crate::loader::Module;
use crate::sys;

type GetText = unsafe extern "C" fn() -> *const c_char;
type GetFlag = unsafe extern "C" fn() -> c_int;

const NAMES: [&str; 3] = ["__lsan_default_options", "__lsan_default_suppressions", "__lsan_is_turned_off"];

#[derive(Default)]
pub struct Callbacks {
    default_options: Option<GetText>,
    default_suppressions: Option<GetText>,
    is_turned_off: Option<GetFlag>,
}

impl Callbacks {
    /// Finds the first definition of each among the modules that the program started with, which are never unloaded.
    pub fn find(modules: &[Module]) -> Self {
        let executable = modules.iter().find(|module| module.is_executable());
        let unexported = executable.and_then(find_in_symbol_table).unwrap_or_default();
        let address = |index: usize| {
            unexported[index].or_else(|| modules.iter().find_map(|module| module.exported_address(NAMES[index])))
        };
        // SAFETY: these are the types that LeakSanitizer's interface gives the names.
        unsafe {
            Self {
                default_options: address(0).map(|address| std::mem::transmute::<usize, GetText>(address)),
                default_suppressions: address(1).map(|address| std::mem::transmute::<usize, GetText>(address)),
                is_turned_off: address(2).map(|address| std::mem::transmute::<usize, GetFlag>(address)),
            }
        }
    }

    /// LeakSanitizer calls this one before any constructor, and the others only when it checks. So do we.
    pub fn default_options(&self) -> &[u8] {
        text_of(self.default_options)
    }

    pub fn has_default_suppressions(&self) -> bool {
        self.default_suppressions.is_some()
    }

    pub fn default_suppressions(&self) -> &[u8] {
        text_of(self.default_suppressions)
    }

    pub fn is_turned_off(&self) -> bool {
        // SAFETY: the program defined the function for this call.
        self.is_turned_off.is_some_and(|function| unsafe { function() } != 0)
    }
}

fn text_of(function: Option<GetText>) -> &'static [u8] {
    // SAFETY: the program defined the function for this call, and it returns a string that stays, or null.
    unsafe {
        function.map(|get| get()).filter(|text| !text.is_null()).map_or(&[], |text| CStr::from_ptr(text).to_bytes())
    }
}

/// An executable exports these only if it is linked with a sanitizer or with `-rdynamic`, so its `.symtab` is searched.
/// If the program was started through the loader, the file is the loader's, which has none of them.
fn find_in_symbol_table(executable: &Module) -> Option<[Option<usize>; NAMES.len()]> {
    exclusive::owning(sys::map_file(c"/proc/self/exe").ok()?, |file| {
        let sections = elf::FileHeader64::<LE>::parse(&**file).ok()?.sections(LE, &**file).ok()?;
        let table = sections.symbols(LE, &**file, elf::SHT_SYMTAB).ok()?;
        let mut found = [None; NAMES.len()];
        for symbol in table.iter().filter(|it| it.st_type() == elf::STT_FUNC && it.st_shndx.get(LE) != elf::SHN_UNDEF) {
            let name = table.symbol_name(LE, symbol).unwrap_or_default();
            let address = executable.extent(symbol.st_value.get(LE), 0).start;
            if let Some(index) = NAMES.iter().position(|known| known.as_bytes() == name) {
                found[index] = Some(address).filter(|&address| executable.image.has_code_at(address));
            }
        }
        Some(found)
    })
}
