//! What the name of a mapped file says about the code in it.

use crate::base_name;

/// The libraries of the C, C++, Fortran and Rust runtimes, of allocators and of interpreters, without their versions.
#[rustfmt::skip]
const RUNTIME_LIBRARIES: &[&str] = &[
    "ld", "ld-linux", "ld-musl", "libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "libgomp",
    "libomp", "libgfortran", "libstdc++", "libc++", "libc++abi", "libunwind", "libstd", "linux-vdso",
    "libheapprof", "libjemalloc", "libtcmalloc", "libtcmalloc_minimal", "libmimalloc", "libprofiler",
    "libruby", "libpython", "libperl", "libphp", "libnode", "libjvm", "liblua", "libluajit",
];

/// The executables of interpreters, without their versions.
const INTERPRETERS: &[&str] =
    &["ruby", "python", "pypy", "node", "nodejs", "perl", "php", "php-fpm", "java", "lua", "luajit", "beam.smp"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ModuleKind {
    /// An executable. It is what the user chose to profile, wherever it is installed.
    Program,
    /// A language's runtime, an interpreter or the kernel, which is never the user's, wherever it lies.
    Runtime,
    /// Any other shared library. Its folder has to tell whose it is.
    Library,
}

impl ModuleKind {
    pub fn of(path: &str) -> Self {
        let name = base_name(path).trim_end_matches(" (deleted)");
        if is_kernel(name) {
            return Self::Runtime;
        }
        match library_stem(name) {
            Some(stem) if RUNTIME_LIBRARIES.iter().any(|known| is_version_of(stem, known)) => Self::Runtime,
            Some(_) => Self::Library,
            None if INTERPRETERS.iter().any(|known| is_version_of(name, known)) => Self::Runtime,
            None => Self::Program,
        }
    }
}

/// A shared library's file name without its ending, as in `libz` for `libz.so.1`. Returns `None` for any other file.
pub(super) fn library_stem(name: &str) -> Option<&str> {
    let versioned = name.split_once(".so.").map(|(stem, _)| stem);
    versioned.or(name.strip_suffix(".so")).or(name.strip_suffix(".node"))
}

/// The kernel's code, and what it maps into a process, has names such as `[kernel.kallsyms]` and `[vdso]`.
fn is_kernel(name: &str) -> bool {
    name.starts_with('[') || name.starts_with("vmlinux") || name.ends_with(".ko") || name.contains(".ko.")
}

/// Whether `name` is `known`, perhaps followed by a version, a hash or a processor, as in `libruby-3.1` or `python3.13t`.
fn is_version_of(name: &str, known: &str) -> bool {
    const HASH_LENGTH: usize = 16;
    let Some(rest) = name.strip_prefix(known) else { return false };
    let suffix = rest.strip_prefix(['-', '.']).unwrap_or(rest);
    let is_version = suffix.trim_end_matches(['d', 'm', 't']).bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_hash = suffix.len() == HASH_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_processor = ["x86", "aarch64"].iter().any(|processor| suffix.starts_with(processor));
    rest.is_empty() || is_version && suffix.starts_with(|c: char| c.is_ascii_digit()) || is_hash || is_processor
}
