//! Reads a crate's tree of modules: the names that each defines, and the paths that each writes.

use std::collections::BTreeSet;
use std::ops::Index;
use std::path::{Path, PathBuf};

use quote::ToTokens;
use syn::{Item, Visibility};

use super::paths::{self, WrittenPath};

pub type ModuleId = usize;

pub const ROOT: ModuleId = 0;

#[derive(Default)]
pub struct Module {
    /// An inline module has the file of its parent.
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: Vec<(String, ModuleId)>,
    pub items: BTreeSet<String>,
    pub macros: BTreeSet<String>,
    /// The names that are handed to macros in the place of an item, which may define them.
    pub macro_arguments: BTreeSet<String>,
    pub paths: Vec<WrittenPath>,
}

pub struct Modules {
    repository: PathBuf,
    all: Vec<Module>,
}

impl Index<ModuleId> for Modules {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.all[id]
    }
}

impl Modules {
    pub fn read(repository: &Path, folder: &Path) -> Self {
        let mut modules = Self { repository: repository.to_owned(), all: Vec::new() };
        modules.add_file([folder.join("lib.rs"), folder.join("main.rs")], None, folder);
        modules.assert_all_files_were_read(folder);
        modules
    }

    pub fn iter(&self) -> impl Iterator<Item = (ModuleId, &Module)> {
        self.all.iter().enumerate()
    }

    /// A file that is pulled in some other way, by `include!` for one, would escape the checks.
    fn assert_all_files_were_read(&self, folder: &Path) {
        for entry in std::fs::read_dir(self.repository.join(folder)).expect("a source folder") {
            let path = folder.join(entry.expect("an entry of the folder").file_name());
            if self.repository.join(&path).is_dir() {
                self.assert_all_files_were_read(&path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                assert!(self.all.iter().any(|module| module.file == path), "no `mod` line names {}", path.display());
            }
        }
    }

    /// Reads whichever of `candidates` exists. The files of its child modules are in `folder`.
    fn add_file(&mut self, candidates: [PathBuf; 2], parent: Option<ModuleId>, folder: &Path) -> ModuleId {
        let file = candidates.iter().find(|file| self.repository.join(file).exists());
        let file = file.unwrap_or_else(|| panic!("neither of {candidates:?} exists"));
        let text = std::fs::read_to_string(self.repository.join(file)).expect("a source file");
        let syntax = syn::parse_file(&text)
            .unwrap_or_else(|error| panic!("{}:{}: {error}", file.display(), error.span().start().line));
        self.add_module(file, parent, folder, &syntax.items)
    }

    fn add_module(&mut self, file: &Path, parent: Option<ModuleId>, folder: &Path, items: &[Item]) -> ModuleId {
        let id = self.all.len();
        self.all.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            let Item::Mod(child) = item else {
                self.all[id].add_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let child = match &child.content {
                Some((_, items)) => self.add_module(file, Some(id), &folder, items),
                None => self.add_file([folder.with_extension("rs"), folder.join("mod.rs")], Some(id), &folder),
            };
            self.all[id].children.push((name, child));
        }
        id
    }
}

impl Module {
    fn add_item(&mut self, item: &Item) {
        match item {
            Item::Use(line) => {
                let is_re_export = !matches!(line.vis, Visibility::Inherited);
                self.paths.extend(paths::in_use_tree(&line.tree, is_re_export));
                return;
            }
            Item::Macro(syn::ItemMacro { ident: Some(name), .. }) => _ = self.macros.insert(name.to_string()),
            Item::Macro(call) => {
                let arguments = paths::in_tokens(call.mac.tokens.clone());
                self.macro_arguments.extend(arguments.iter().map(WrittenPath::to_string));
            }
            _ => self.items.extend(names_defined_by(item).iter().map(ToString::to_string)),
        }
        self.paths.extend(paths::in_tokens(item.to_token_stream()));
    }
}

fn names_defined_by(item: &Item) -> Vec<&syn::Ident> {
    match item {
        Item::Const(item) => vec![&item.ident],
        Item::Enum(item) => vec![&item.ident],
        Item::Fn(item) => vec![&item.sig.ident],
        Item::Static(item) => vec![&item.ident],
        Item::Struct(item) => vec![&item.ident],
        Item::Trait(item) => vec![&item.ident],
        Item::Type(item) => vec![&item.ident],
        Item::Union(item) => vec![&item.ident],
        Item::ForeignMod(block) => block.items.iter().filter_map(name_of_foreign_item).collect(),
        _ => Vec::new(),
    }
}

fn name_of_foreign_item(item: &syn::ForeignItem) -> Option<&syn::Ident> {
    match item {
        syn::ForeignItem::Fn(item) => Some(&item.sig.ident),
        syn::ForeignItem::Static(item) => Some(&item.ident),
        _ => None,
    }
}
