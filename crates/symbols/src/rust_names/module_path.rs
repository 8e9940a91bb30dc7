//! The module that a Rust source file holds, by cargo's usual layout.

pub(super) struct ModulePath<'a> {
    /// The package's folder without its version, which is nearly always what the crate is called.
    pub package: String,
    /// The modules below the crate's root, outermost first.
    pub modules: Vec<&'a str>,
}

impl<'a> ModulePath<'a> {
    /// Returns `None` unless `file` is Rust source.
    pub fn of(file: &'a str) -> Option<Self> {
        let names: Vec<_> = file.strip_suffix(".rs")?.split('/').filter(|name| !["", "."].contains(name)).collect();
        let (package, modules) = match names.iter().rposition(|&name| name == "src") {
            Some(at) => match &names[at + 1..] {
                ["bin", program, modules @ ..] => (*program, modules),
                modules => (at.checked_sub(1).map_or("crate", |before| names[before]), modules),
            },
            None => match &names[..] {
                [.., folder, "mod" | "main" | "lib"] => (*folder, &[][..]),
                names => (*names.last()?, &[][..]),
            },
        };
        let modules = match modules {
            ["main" | "lib"] => &[],
            [outer @ .., "mod"] => outer,
            modules => modules,
        };
        Some(Self { package: without_version(package).replace('-', "_"), modules: modules.to_vec() })
    }

    /// The full path of an item of this module.
    pub fn qualify(&self, item: &str) -> String {
        [&[self.package.as_str()], &self.modules[..], &[item]].concat().join("::")
    }

    /// Whether an item with this full path could be written in the file.
    pub fn may_hold(&self, path: &str) -> bool {
        let mut parts = path.split("::");
        let root = parts.next().unwrap_or_default();
        // Other crates need not be named after their folders, as in a container's `/app`.
        let is_other_crate = ["core", "alloc", "std"].contains(&root) && root != self.package;
        !is_other_crate && self.modules.iter().all(|&module| parts.next() == Some(module))
    }
}

/// Cargo's registry unpacks a crate as in `tokio-1.55.0`.
fn without_version(folder: &str) -> &str {
    let is_version = |text: &str| text.split_once('.').is_some_and(|(major, _)| major.parse::<u64>().is_ok());
    let mut dashes = folder.match_indices('-').map(|(at, _)| at);
    dashes.find(|&at| is_version(&folder[at + 1..])).map_or(folder, |at| &folder[..at])
}

#[cfg(test)]
mod tests {
    use super::ModulePath;

    #[test]
    fn a_file_gives_the_path_of_its_items() {
        for (file, path) in [
            ("/home/ann/web-shop/src/main.rs", "web_shop::new"),
            ("/home/ann/src/shop/src/cart/item.rs", "shop::cart::item::new"),
            ("/shop/src/bin/import.rs", "import::new"),
            ("src/cart/mod.rs", "crate::cart::new"),
            ("/c/registry/src/index-0123456789abcdef/tokio-util-0.7.1-rc.1/src/io.rs", "tokio_util::io::new"),
            ("/rustc/5980761/library/alloc/src/vec/mod.rs", "alloc::vec::new"),
            ("/tmp/single.rs", "single::new"),
        ] {
            assert_eq!(ModulePath::of(file).unwrap().qualify("new"), path);
        }
        assert!(ModulePath::of("/shop/src/cart.c").is_none());
    }
}
