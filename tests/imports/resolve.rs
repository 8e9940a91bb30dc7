//! Follows a path through modules, imports and re-exports to the module that defines its name.

use super::modules::{ModuleId, Modules, ROOT};
use super::paths::{Role, WrittenPath};

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Module(ModuleId),
    ItemIn(ModuleId),
    OtherCrate,
}

impl Target {
    fn module(self) -> Option<ModuleId> {
        if let Self::Module(module) = self { Some(module) } else { None }
    }
}

pub struct Resolution {
    /// There can be several: a module and a function may share a name, and `cfg` may choose among definitions.
    pub targets: Vec<Target>,
    pub named_through: Vec<ModuleId>,
}

pub struct Resolver<'a> {
    modules: &'a Modules,
    /// The `use` lines that are being followed. One cannot lead through itself, and globs may form a ring.
    followed: Vec<&'a WrittenPath>,
}

impl<'a> Resolver<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, followed: Vec::new() }
    }

    pub fn resolve(&mut self, scope: ModuleId, path: &WrittenPath) -> Resolution {
        let mut targets = match path.segments[0].as_str() {
            "crate" => vec![Target::Module(ROOT)],
            name => self.look_up(scope, name),
        };
        if path.role == Role::MacroCall && path.segments.len() == 1 && targets.is_empty() {
            targets = self.macros_named(&path.segments[0]);
        }
        let mut named_through = Vec::new();
        for name in &path.segments[1..] {
            let modules: Vec<_> = targets.iter().filter_map(|target| target.module()).collect();
            if modules.is_empty() {
                // The rest of the path is a variant or an associated item.
                break;
            }
            targets = modules.iter().flat_map(|&module| self.member(module, name)).collect();
            named_through.extend(modules);
        }
        if targets.is_empty() {
            targets.push(Target::OtherCrate);
        }
        Resolution { targets, named_through }
    }

    /// What `module::name` means. The code compiles, so a name that is not found was made or exported by a macro.
    fn member(&mut self, module: ModuleId, name: &str) -> Vec<Target> {
        let mut targets = self.look_up(module, name);
        if targets.is_empty() && module == ROOT {
            targets = self.macros_named(name);
        }
        if targets.is_empty() {
            let makers = self.globbed_modules(module).into_iter();
            let makers = makers.filter(|&maker| self.modules[maker].macro_arguments.contains(name));
            targets = makers.map(Target::ItemIn).collect();
        }
        if targets.is_empty() {
            targets.push(Target::ItemIn(module));
        }
        targets
    }

    /// `#[macro_use]`, `#[macro_export]` and the order of the text put a macro in scope without any import.
    fn macros_named(&self, name: &str) -> Vec<Target> {
        let defining = self.modules.iter().filter(|(_, module)| module.macros.contains(name));
        defining.map(|(id, _)| Target::ItemIn(id)).collect()
    }

    /// What `name` means in `scope`. Globs count only where nothing else has that name.
    fn look_up(&mut self, scope: ModuleId, name: &str) -> Vec<Target> {
        match name {
            "self" => return vec![Target::Module(scope)],
            "super" => return self.modules[scope].parent.map(Target::Module).into_iter().collect(),
            _ => {}
        }
        let mut targets = self.declared(scope, name);
        if targets.iter().all(|target| target.module().is_some()) {
            let is_module = !targets.is_empty();
            for module in self.globbed_modules(scope) {
                let found = self.declared(module, name).into_iter();
                targets.extend(found.filter(|target| !(is_module && target.module().is_some())));
            }
        }
        targets
    }

    /// What `scope` itself defines or imports as `name`.
    fn declared(&mut self, scope: ModuleId, name: &str) -> Vec<Target> {
        let module = &self.modules[scope];
        let children = module.children.iter().filter(|(child, _)| child == name);
        let mut targets: Vec<_> = children.map(|&(_, child)| Target::Module(child)).collect();
        if module.items.contains(name) || module.macros.contains(name) {
            targets.push(Target::ItemIn(scope));
        }
        for path in module.paths.iter().filter(|path| matches!(&path.role, Role::Binding(bound) if bound == name)) {
            targets.extend(self.follow(scope, path));
        }
        targets
    }

    /// The modules whose names reach `scope` through one glob or a chain of them.
    fn globbed_modules(&mut self, scope: ModuleId) -> Vec<ModuleId> {
        let mut reached = vec![scope];
        let mut next = 0;
        while let Some(&module) = reached.get(next) {
            for glob in self.modules[module].paths.iter().filter(|path| path.role == Role::Glob) {
                for globbed in self.follow(module, glob).into_iter().filter_map(Target::module) {
                    if !reached.contains(&globbed) {
                        reached.push(globbed);
                    }
                }
            }
            next += 1;
        }
        reached.split_off(1)
    }

    fn follow(&mut self, scope: ModuleId, path: &'a WrittenPath) -> Vec<Target> {
        if self.followed.iter().any(|followed| std::ptr::eq(*followed, path)) {
            return Vec::new();
        }
        self.followed.push(path);
        let targets = self.resolve(scope, path).targets;
        self.followed.pop();
        targets
    }
}
