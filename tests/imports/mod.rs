//! Finds the imports between the source files of one crate, and checks them against the layers.
//!
//! It reads names, not types: a method counts as the file that defines its type.

mod cycles;
mod modules;
mod order;
mod paths;
mod resolve;
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

pub use cycles::cycles_across_folders;
use modules::{Modules, ROOT};
pub use order::order_violations;
use paths::{Role, WrittenPath};
use resolve::{Resolver, Target};

/// One path in the source, and a file of the same crate that it leads to.
pub struct Import {
    file: PathBuf,
    line: usize,
    text: String,
    defining_file: PathBuf,
    /// The files of the modules that the path names on its way, apart from the crate's root.
    named_through: Vec<PathBuf>,
    /// Whether `file` depends on code in `defining_file`. It does not if it only names a module, or re-exports a name.
    uses_code: bool,
}

impl fmt::Display for Import {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}: `{}`", self.file.display(), self.line, self.text)
    }
}

/// The imports of one crate. All paths are relative to the repository.
pub struct Graph {
    folder: PathBuf,
    root_file: PathBuf,
    top_level_files: Vec<PathBuf>,
    imports: Vec<Import>,
}

impl Graph {
    /// Reads the crate whose `lib.rs` or `main.rs` is in `folder` of `repository`.
    pub fn read(repository: &Path, folder: &Path) -> Self {
        let modules = Modules::read(repository, folder);
        let mut imports = Vec::new();
        for (id, module) in modules.iter() {
            for path in &module.paths {
                imports.extend(imports_of(&modules, id, path));
            }
        }
        let root_file = modules[ROOT].file.clone();
        let top_level = modules.iter().filter(|(_, module)| module.parent == Some(ROOT) && module.file != root_file);
        let top_level_files = top_level.map(|(_, module)| module.file.clone()).collect();
        Self { folder: folder.to_owned(), root_file, top_level_files, imports }
    }
}

fn imports_of(modules: &Modules, scope: modules::ModuleId, path: &WrittenPath) -> Vec<Import> {
    let resolution = Resolver::new(modules).resolve(scope, path);
    let named_through = resolution.named_through.iter().filter(|&&module| module != ROOT);
    let named_through: Vec<_> = named_through.map(|&module| modules[module].file.clone()).collect();
    let mut imports = Vec::new();
    for target in resolution.targets {
        let (defining_module, is_code) = match target {
            Target::ItemIn(module) => (module, true),
            Target::Module(module) if path.role == Role::Glob => (module, true),
            // A lone name in code is a variable that happens to share a module's name, or a word such as `pub(crate)`.
            Target::Module(_) if path.segments.len() == 1 && !path.is_use() => continue,
            Target::Module(ROOT) => continue,
            Target::Module(module) => (module, false),
            // Another crate's item leads to no file here, but the module that re-exports it still counts.
            Target::OtherCrate => (scope, false),
        };
        imports.push(Import {
            file: modules[scope].file.clone(),
            line: path.line,
            text: path.to_string(),
            defining_file: modules[defining_module].file.clone(),
            named_through: named_through.clone(),
            uses_code: is_code && !path.is_re_export,
        });
    }
    imports
}
