//! Removing the frames that jemalloc and tcmalloc leave at the inner end of the stacks in their own heap profiles.

use heapprof_format::{LocationId, Profile};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// In an allocator's library, or a function that takes its stack traces.
    Profiler,
    /// A way into an allocator, which may be linked into the program.
    Entry,
    Program,
}

/// Makes each stack that begins in such a profiler begin at the allocator's caller. Every sample keeps its place.
/// The profile must already have its function names. Returns whether any stack changed.
pub fn cut_profiler_frames(profile: &mut Profile) -> bool {
    let roles: Vec<_> = (0..profile.locations.len() as u32).map(|id| role(profile, LocationId(id))).collect();
    let mut cut = false;
    for sample in &mut profile.samples {
        if sample.stack.first().is_none_or(|id| roles[id.index()] != Role::Profiler) {
            continue;
        }
        // The static functions between the profiler and the entry have no names that could be listed.
        let outermost = sample.stack.iter().rposition(|id| roles[id.index()] != Role::Program).unwrap_or(0);
        if outermost + 1 < sample.stack.len() {
            sample.stack.drain(..=outermost);
            cut = true;
        }
    }
    cut
}

fn role(profile: &Profile, location: LocationId) -> Role {
    const LIBRARIES: [&str; 2] = ["libjemalloc", "libtcmalloc"];
    #[rustfmt::skip]
    const ENTRIES: &[&str] = &[
        "malloc", "calloc", "realloc", "memalign", "posix_memalign", "aligned_alloc", "valloc", "pvalloc", "mallocx",
        "rallocx", "xallocx", "malloc_default", "operator new", "operator new[]", "new", "newarray", "new_nothrow",
        "newarray_nothrow", "fallback_impl<false>", "fallback_impl<true>", "newImpl<false>", "newImpl<true>",
    ];
    #[rustfmt::skip]
    const PROFILERS: &[&str] = &[
        "prof_backtrace", "tcmalloc::", "TCMalloc", "MallocHook", "GetStackTrace", "DoSampledAllocation",
        "(anonymous namespace)::do_malloc",
    ];
    let module = profile.mapping_of(location).map_or("", |mapping| mapping.file_name());
    let name = profile.outer_function(location).map_or("", |function| function.name.as_str());
    let bare = ["_rjem_", "je_", "tc_"].iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    if LIBRARIES.iter().any(|start| module.starts_with(start)) || PROFILERS.iter().any(|start| bare.starts_with(start))
    {
        Role::Profiler
    } else if ENTRIES.contains(&bare) {
        Role::Entry
    } else {
        Role::Program
    }
}
