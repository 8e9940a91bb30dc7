//! Recognising the blocks that the C and C++ runtimes keep for themselves until exit.
//!
//! They are known by their stacks. Distributions strip these libraries, so the rules use exported names only.

use heapprof_format::{LocationId, Mapping, Profile, Samples};

/// Functions of libc and libstdc++ that keep what they allocate, and never hand it to the caller to free.
#[rustfmt::skip]
const RETAINING_FUNCTIONS: &[&str] = &[
    // Stream buffers.
    "_IO_file_doallocate", "_IO_wfile_doallocate", "_IO_default_doallocate", "_IO_wdefault_doallocate",
    "std::ios_base::sync_with_stdio", "std::ios_base::Init::Init",
    // Handlers and thread tables.
    "__cxa_atexit", "__cxa_at_quick_exit", "on_exit", "__cxa_thread_atexit_impl", "__register_atfork",
    "pthread_setspecific", "tss_set",
    // Locales, catalogues and time zones.
    "setlocale", "bindtextdomain", "bind_textdomain_codeset", "textdomain", "tzset", "mktime", "timelocal",
    "strerror_l", "strsignal", "__tz_convert", "__add_to_environ", "setenv", "putenv",
    // The last error of the loader.
    "dlerror", "dlopen", "dlmopen", "dlsym", "dlvsym", "dlclose",
    // The name service's configuration and static results.
    "__nss_database_get", "__nss_lookup_function", "__nss_next2", "__nss_lookup", "getpwnam", "getpwuid", "getgrnam",
    "getgrgid", "getpwent", "getgrent", "gethostbyname", "__resolv_context_get", "__resolv_context_get_preinit",
    "__res_ninit", "getservbyname", "getservbyport", "getprotobyname", "getprotobynumber", "gethostbyaddr",
];

const LOADERS: &[&str] = &["ld-linux", "ld-2."];

/// How the file names of the C and C++ runtimes begin, and those of the allocators that are libraries.
#[rustfmt::skip]
const RUNTIME_LIBRARIES: &[&str] = &[
    "libc.so", "libc-2.", "libpthread", "libdl", "libstdc++.so", "libc++.so", "libc++abi.so", "libtcmalloc",
    "libjemalloc",
];

/// What one frame says about whose a block is.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// The frame is in the loader, or in a function that keeps what it allocates.
    Runtime,
    Program,
    /// The frame is in other code of the runtime, which may allocate for either. Its caller decides.
    Caller,
}

/// Takes the runtime's blocks out of the figures of these types. The profile must already have its function names.
pub(crate) fn exclude_runtime_blocks(profile: &Profile, samples: &mut impl Samples, type_names: &[&str]) {
    let columns: Vec<_> = type_names.iter().filter_map(|name| profile.column(name)).collect();
    for (index, is_runtime) in runtime_samples(profile, samples).into_iter().enumerate() {
        if is_runtime {
            columns.iter().for_each(|&column| samples.clear_value(index, column));
        }
    }
}

/// For each sample, whether its blocks are the runtime's. The profile must already have its function names.
pub fn runtime_samples(profile: &Profile, samples: &impl Samples) -> Vec<bool> {
    let owners: Vec<_> = (0..profile.locations.len() as u32).map(|id| owner(profile, LocationId(id))).collect();
    // The loader appears further out when it runs the runtime's constructors, as for libstdc++'s emergency pool.
    let is_runtime = |index| {
        let mut owners = samples.stack(index).map(|id| owners[id.index()]);
        owners.find(|&owner| owner != Owner::Caller) == Some(Owner::Runtime)
    };
    (0..samples.sample_count()).map(is_runtime).collect()
}

/// Whether the mapping is of the loader, or of the C or C++ runtime.
pub fn is_runtime_library(mapping: &Mapping) -> bool {
    LOADERS.iter().chain(RUNTIME_LIBRARIES).any(|prefix| mapping.file_name().starts_with(prefix))
}

fn owner(profile: &Profile, location: LocationId) -> Owner {
    let module = profile.mapping_of(location).map_or("", |mapping| mapping.file_name());
    let name = profile.outer_function(location).map_or("", |function| function.name.as_str());
    // This is what libc's debug file calls an exported function.
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let is_in = |prefixes: &[&str]| prefixes.iter().any(|prefix| module.starts_with(prefix));
    if is_in(LOADERS) || is_statically_linked_runtime(name) {
        Owner::Runtime
    } else if !is_in(RUNTIME_LIBRARIES) {
        Owner::Program
    } else if RETAINING_FUNCTIONS.contains(&name) {
        Owner::Runtime
    } else {
        Owner::Caller
    }
}

/// Whether `name` allocates libstdc++'s emergency pool, or Rust's table of its threads' guard pages.
/// Both may be part of the program's own file.
fn is_statically_linked_runtime(name: &str) -> bool {
    name == "_GLOBAL__sub_I_eh_alloc.cc" || name.starts_with("std::sys::pal::unix::stack_overflow::")
}
