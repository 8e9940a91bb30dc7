//! Keeping apart the Rust functions of different files that have the same bare name.

use heapprof_format::{Function, Profile};
use rustc_hash::{FxHashMap, FxHashSet};

use super::module_path::ModulePath;

/// Puts its module's path before each bare Rust name that the profile has in more than one file. A name that is alone
/// stays as the compiler gave it.
pub fn qualify_namesakes(profile: &mut Profile) {
    let mut files = FxHashMap::<&str, FxHashSet<&str>>::default();
    for function in profile.functions.iter().filter(|function| is_bare(function)) {
        files.entry(&function.name).or_default().insert(&function.file);
    }
    let has_namesake = |function: &Function| files.get(function.name.as_str()).is_some_and(|files| files.len() > 1);
    let is_shared: Vec<_> = profile.functions.iter().map(has_namesake).collect();
    for (function, _) in profile.functions.iter_mut().zip(is_shared).filter(|&(_, is_shared)| is_shared) {
        if let Some(module) = ModulePath::of(&function.file) {
            function.name = module.qualify(&function.name);
        }
    }
}

fn is_bare(function: &Function) -> bool {
    let before_arguments = function.name.split('<').next().unwrap_or_default();
    function.file.ends_with(".rs") && !before_arguments.is_empty() && !before_arguments.contains("::")
}
