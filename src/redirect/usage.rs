//! Which of an allocator's less common functions the program calls. Those that we do not know cannot be followed, and the
//! profile must say so.

use heapprof_allocators::{Family, is_unknown, named};

use super::code::{Code, MOST_CODE_SEARCHED};
use super::symtab::{ApiFunction, Symtab};
use crate::loader::Module;

/// What an executable does with the allocator that is linked into it.
pub struct Usage {
    /// The inner functions that only the allocator itself calls.
    pub unused: Vec<String>,
    pub unknown_calls: Vec<String>,
}

impl Usage {
    /// `counted` are the starts of the allocator's known functions. Returns `None` if the code is too large to search.
    pub fn find(family: &Family, code: &Code, symtab: &Symtab, counted: &[usize]) -> Option<Self> {
        let inner: Vec<_> = family.prefixes.iter().flat_map(|prefix| named(family.inner_groups, prefix)).collect();
        let is_inner = |function: &ApiFunction| inner.iter().any(|(name, _)| *name == function.name);
        let is_strange = |function: &ApiFunction| function.is_global && is_unknown(family, &function.name);
        let candidates: Vec<_> =
            symtab.api.iter().filter(|function| is_inner(function) || is_strange(function)).collect();
        if candidates.is_empty() || code.size() > MOST_CODE_SEARCHED {
            return None;
        }
        let is_in_allocator = |address: usize| {
            let start = code.function_around(address).start;
            counted.contains(&start) || symtab.api.iter().any(|function| function.start == start)
        };
        let places: Vec<_> = candidates.iter().map(|function| function.start..function.start + 1).collect();
        let mut references = code.references(&places);
        references.retain(|reference| !is_in_allocator(reference.address));
        // A table of functions names one in data, where no instruction does.
        let tables = code.module.words_of_data().filter(|word| places.iter().any(|place| place.start == *word));
        let named_by_code =
            references.iter().flat_map(|reference| reference.referent().into_iter().chain(reference.constant));
        let used: Vec<_> = named_by_code.chain(tables).collect();

        let (used, unused): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|function| used.contains(&function.start));
        let name = |function: &ApiFunction| function.name.clone();
        Some(Self {
            unused: unused.into_iter().filter(|function| is_inner(function)).map(name).collect(),
            unknown_calls: used.into_iter().filter(|function| is_strange(function)).map(name).collect(),
        })
    }
}

/// The functions of `family` that `modules` import from `home`, and that cannot be followed.
pub fn unknown_imports(family: &Family, home: &Module, modules: &[Module]) -> Vec<String> {
    let imports = modules.iter().flat_map(Module::imported_names).filter_map(|name| str::from_utf8(name).ok());
    imports.filter(|name| is_unknown(family, name) && home.export(name).is_some()).map(String::from).collect()
}

/// What the profile says about such calls, if there are any.
pub fn note(mut names: Vec<String>) -> Option<String> {
    const MOST_NAMED: usize = 4;
    names.sort_unstable();
    names.dedup();
    let rest = if names.len() > MOST_NAMED { format!(" and {} more", names.len() - MOST_NAMED) } else { String::new() };
    names.truncate(MOST_NAMED);
    let names = Some(names.join(", ")).filter(|names| !names.is_empty())?;
    Some(format!(
        "The program uses {names}{rest}, which heapprof cannot follow: blocks that are allocated that way may be missing, and blocks that are freed that way may still be counted"
    ))
}
