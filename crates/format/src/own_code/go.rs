//! Go's standard library and module cache. Go may be installed anywhere, and `-trimpath` removes the folder, but a
//! function's name begins with its import path.

/// The first element of each import path in the standard library.
#[rustfmt::skip]
const STANDARD_PACKAGES: &[&str] = &[
    "archive", "bufio", "bytes", "cmp", "compress", "container", "context", "crypto", "database", "debug", "embed",
    "encoding", "errors", "expvar", "flag", "fmt", "go", "hash", "html", "image", "index", "internal", "io", "iter",
    "log", "maps", "math", "mime", "net", "os", "path", "plugin", "reflect", "regexp", "runtime", "slices", "sort",
    "strconv", "strings", "sync", "syscall", "testing", "text", "time", "unicode", "unique", "vendor", "weak",
];

/// What gcc appends to the copies of a C function, as in `sort.part.0`, which would pass for a function of `sort`.
const CLONE_SUFFIXES: &[&str] = &["cold", "part", "isra", "constprop", "lto_priv", "llvm"];

pub(super) fn is_source(file: &str) -> bool {
    file.ends_with(".go") || file.ends_with(".s")
}

/// Whether `name` is that of a function in the standard library, such as `net/http.(*conn).serve`.
pub(super) fn is_standard(name: &str) -> bool {
    let mut parts = name.split(['.', '/']);
    let (Some(package), Some(next)) = (parts.next(), parts.next()) else { return false };
    // A module's path may begin with a host such as `go.example`.
    let is_host = name[package.len()..].starts_with('.') && name.split('[').next().is_some_and(|it| it.contains('/'));
    STANDARD_PACKAGES.contains(&package) && !is_host && !CLONE_SUFFIXES.contains(&next)
}

/// Whether one of the file's folders has a module's version, as in `chi@v5.0.8`.
pub(super) fn is_in_module_cache(file: &str) -> bool {
    file.split("@v").skip(1).any(|version| version.starts_with(|c: char| c.is_ascii_digit()))
}
