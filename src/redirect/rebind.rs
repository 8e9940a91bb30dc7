//! Following an allocator without touching its code, by changing the addresses that the loader hands out.
//! Calls that a module makes straight to its own functions stay as they are.

use super::edits::Edits;
use super::survey::Function;
use crate::loader::{self, Module};

/// A function, and where its callers are to go instead.
pub type Binding<'a> = (&'a Function<'a>, usize);

/// Redirects the calls that come from modules other than `home`, which has the functions.
pub fn from_outside(edits: &mut Edits, modules: &[Module], home: &Module, bindings: &[Binding]) {
    from_other_modules(edits, modules, home, bindings);
    // If `home`'s own calls were bound later, they would find the changed symbols, and be counted on top of the call
    // that led to them.
    for slot in home.slots() {
        let is_bound_to = |function: &&Function| function.exports.iter().any(|&known| std::ptr::eq(known, slot.symbol));
        if let Some(function) = bindings.iter().map(|&(function, _)| function).find(is_bound_to)
            && word_at(home, slot.address)
                .is_some_and(|word| word != function.extent.start && home.image.has_code_at(word))
        {
            edits.replace_word(home.image, slot.address, function.extent.start);
        }
    }
}

/// Redirects the calls from other modules, and also the pointers that `home` and the loader keep, which no relocation
/// names.
pub fn everywhere(edits: &mut Edits, modules: &[Module], home: &Module, bindings: &[Binding]) {
    from_other_modules(edits, modules, home, bindings);
    let loader = modules.iter().filter(|module| module.export("__libc_stack_end").is_some());
    for module in loader.filter(|module| !module.is_executable()).chain([home]) {
        for bytes in module.segments(libc::PF_R, 0).filter_map(|segment| module.image.contents(segment)) {
            let aligned = bytes.get(bytes.as_ptr().align_offset(size_of::<usize>())..).unwrap_or_default();
            for word in loader::items::<u64>(aligned) {
                if let Some(entrance) = entrance_for(bindings, *word as usize) {
                    edits.replace_word(module.image, &raw const *word as usize, entrance);
                }
            }
        }
    }
}

fn from_other_modules(edits: &mut Edits, modules: &[Module], home: &Module, bindings: &[Binding]) {
    for module in modules.iter().filter(|module| module.image.address() != home.image.address()) {
        for slot in module.slots() {
            if let Some(entrance) = word_at(module, slot.address).and_then(|word| entrance_for(bindings, word)) {
                edits.replace_word(module.image, slot.address, entrance);
            }
        }
    }
    // The symbols are changed too, for lazy binding, `dlsym` and the modules that are yet to be loaded.
    for &(function, entrance) in bindings {
        for &symbol in &function.exports {
            let value = entrance.wrapping_sub(home.image.bias);
            edits.replace_word(home.image, &raw const symbol.st_value as usize, value);
        }
    }
}

fn entrance_for(bindings: &[Binding], address: usize) -> Option<usize> {
    bindings.iter().find(|(function, _)| function.extent.start == address).map(|&(_, entrance)| entrance)
}

/// Reads a word of the module. Returns `None` unless it is aligned.
pub(super) fn word_at(module: &Module, address: usize) -> Option<usize> {
    loader::items::<u64>(module.image.bytes_from(address)?).first().map(|&word| word as usize)
}
