//! Recognising the blocks that the C and C++ runtimes keep for themselves until exit.
//!
//! They are known by their stacks. Distributions strip these libraries, so the rules use exported names only.

use heapprof_format::{LocationId, Profile, types};

/// Functions of libc and libstdc++ that keep what they allocate, and never hand it to the caller to free.
#[rustfmt::skip]
const KEEPERS: &[&str] = &[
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

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Loader,
    Libc,
    /// The C++ runtime, or an allocator that is a library.
    CppRuntime,
    /// Inside one of [`KEEPERS`], or the constructor of a statically linked libstdc++.
    Keeper,
    Elsewhere,
}

/// Takes the runtime's blocks out of the in-use figures. The profile must already have its function names.
pub fn exclude_runtime_blocks(profile: &mut Profile) {
    let are_runtime = runtime_samples(profile);
    let columns = [types::INUSE_OBJECTS, types::INUSE_SPACE].map(|name| profile.column(name));
    for (sample, is_runtime) in profile.samples.iter_mut().zip(are_runtime) {
        if is_runtime {
            for column in columns.into_iter().flatten() {
                sample.values[column] = 0;
            }
        }
    }
}

/// For each sample, whether its blocks are the runtime's. The profile must already have its function names.
pub fn runtime_samples(profile: &Profile) -> Vec<bool> {
    let places: Vec<_> = (0..profile.locations.len() as u32).map(|id| place(profile, LocationId(id))).collect();
    profile.samples.iter().map(|sample| is_runtime_block(sample.stack.iter().map(|id| places[id.index()]))).collect()
}

/// The loader appears further out when it runs the runtime's constructors, as for libstdc++'s emergency pool.
fn is_runtime_block(stack: impl Iterator<Item = Place>) -> bool {
    stack.take_while(|&place| place != Place::Elsewhere).any(|place| matches!(place, Place::Loader | Place::Keeper))
}

fn place(profile: &Profile, location: LocationId) -> Place {
    let module = profile.mapping_of(location).map_or("", |mapping| mapping.file_name());
    let name = profile.outer_function(location).map_or("", |function| function.name.as_str());
    let place = match module {
        _ if module.starts_with("ld-linux") || module.starts_with("ld-2.") => return Place::Loader,
        _ if name == "_GLOBAL__sub_I_eh_alloc.cc" => return Place::Keeper,
        // Rust keeps a table of its threads' guard pages.
        _ if name.starts_with("std::sys::pal::unix::stack_overflow::") => return Place::Keeper,
        _ if ["libc.so", "libc-2.", "libpthread", "libdl"].iter().any(|lib| module.starts_with(lib)) => Place::Libc,
        _ if ["libstdc++.so", "libc++.so", "libc++abi.so", "libtcmalloc", "libjemalloc"]
            .iter()
            .any(|lib| module.starts_with(lib)) =>
        {
            Place::CppRuntime
        }
        _ => return Place::Elsewhere,
    };
    if KEEPERS.contains(&name) { Place::Keeper } else { place }
}
