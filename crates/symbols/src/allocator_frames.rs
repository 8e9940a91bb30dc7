//! Making stacks begin at the caller of the allocator.
//!
//! The hooks see `malloc`. When that was called by `operator new` or another thin wrapper, the wrapper is the allocator
//! as far as the programmer is concerned.

use heapprof_format::{Function, LocationId, Profile, Samples};

/// Removes the allocator's own frames from the inner end of each stack, and merges the stacks that then agree.
/// The profile must already have its function names.
pub fn trim_allocator_frames(profile: &mut Profile, samples: &mut impl Samples) {
    if cut_allocator_frames(profile, samples) {
        samples.merge_equal();
    }
}

/// As [`trim_allocator_frames`], but every sample keeps its place. Returns whether any stack changed.
pub fn cut_allocator_frames(profile: &mut Profile, samples: &mut impl Samples) -> bool {
    let in_allocator: Vec<bool> = (0..profile.locations.len() as u32)
        .map(|id| profile.outer_function(LocationId(id)).is_some_and(|function| is_allocator(&function.name)))
        .collect();
    let mut trimmed = false;
    for index in 0..samples.sample_count() {
        // A stack that has nothing but the allocator's frames keeps them.
        let caller_depth = samples.stack(index).position(|id| !in_allocator[id.index()]);
        if let Some(inside @ 1..) = caller_depth {
            samples.cut_inner_frames(index, inside);
            trimmed = true;
        }
    }
    cut_inlined_frames(profile, samples);
    trimmed
}

/// Removes the allocator's frames that are inlined into the innermost location of each stack.
/// An optimised Rust program has most of the allocator's layers inlined into their callers.
fn cut_inlined_frames(profile: &mut Profile, samples: &impl Samples) {
    let Profile { locations, functions, .. } = profile;
    for innermost in (0..samples.sample_count()).filter_map(|index| samples.stack(index).next()) {
        let lines = &mut locations[innermost.index()].lines;
        let inlined = &lines[..lines.len().saturating_sub(1)];
        // What is inlined into one of the layers, such as a `GlobalAlloc`, belongs to them whatever its name.
        let outermost = inlined.iter().rposition(|line| is_inlined_allocator(&functions[line.function.index()]));
        lines.drain(..outermost.map_or(0, |last| last + 1));
    }
}

/// With `debug = "line-tables-only"`, an inlined Rust function's name has no path, so its file has to tell.
fn is_inlined_allocator(function: &Function) -> bool {
    const FILES: [&str; 4] = ["alloc/src/alloc.rs", "alloc/src/raw_vec", "std/src/alloc.rs", "std/src/sys/alloc/"];
    let in_library = function.file.rsplit_once("library/").map_or("", |(_, file)| file);
    // The loader reaches the allocator through inline functions of the usual names.
    let is_wrapper = ["malloc", "calloc", "realloc"].contains(&function.name.as_str());
    is_wrapper || is_allocator(&function.name) || FILES.iter().any(|file| in_library.starts_with(file))
}

fn is_allocator(name: &str) -> bool {
    const NAMES: [&str; 3] = ["operator new", "operator new[]", "reallocarray"];
    const PREFIXES: [&str; 7] =
        ["moz_x", "__rust_alloc", "__rust_realloc", "__rdl_alloc", "__rdl_realloc", "__rg_alloc", "__rg_realloc"];
    let name = name.strip_prefix("__rustc::").unwrap_or(name);
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || is_rust_allocator(name)
}

/// Whether `name` is one of the layers between a Rust collection and the allocator.
pub(crate) fn is_rust_allocator(name: &str) -> bool {
    const PATHS: [&str; 4] = ["alloc::alloc::", "alloc::raw_vec::", "std::alloc::", "std::sys::alloc::"];
    let path = name.trim_start_matches('<');
    PATHS.iter().any(|start| path.starts_with(start)) || name.contains(" as core::alloc::global::GlobalAlloc>::")
}
