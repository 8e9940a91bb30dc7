//! Removing the frames that jemalloc and tcmalloc leave at the inner end of the stacks in their own heap profiles.

use heapprof_allocators::{FAMILIES, Family, Group, Profiler, STANDARD, Size};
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
    let module = profile.mapping_of(location).map_or("", |mapping| mapping.file_name());
    let name = profile.outer_function(location).map_or("", |function| function.name.as_str());
    role_of_function(name, module)
}

fn role_of_function(name: &str, module: &str) -> Role {
    let profilers = || FAMILIES.iter().filter_map(|family| Some((family, family.profiler.as_ref()?)));
    // An internal function can have two prefixes, as in `_rjem_je_prof_backtrace`.
    let prefixes = profilers().flat_map(|(family, _)| family.prefixes.iter().rev());
    let bare = prefixes.fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));

    let takes_traces = |profiler: &Profiler| {
        module.starts_with(profiler.library) || profiler.tracers.iter().any(|start| bare.starts_with(start))
    };
    if profilers().any(|(_, profiler)| takes_traces(profiler)) {
        Role::Profiler
    } else if profilers()
        .any(|(family, profiler)| is_entry(family, name, bare) || profiler.inner_entries.contains(&bare))
    {
        Role::Entry
    } else {
        Role::Program
    }
}

/// `strdup` is left out: it is libc's, and tells the reader what the block is.
fn is_entry(family: &Family, name: &str, bare: &str) -> bool {
    let takes_a_size = |group: &&Group| matches!(group.shape.size(), Some(Size::Argument(_) | Size::Product(..)));
    // Without its prefix, a name such as `tc_new_aligned` may well be the program's own.
    let has_prefix = family.prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut groups = STANDARD.iter().chain(if has_prefix { family.groups } else { &[] }).filter(takes_a_size);
    ["operator new", "operator new[]"].contains(&name) || groups.any(|group| group.has(bare))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocators_own_name_is_an_entry_only_behind_its_prefix() {
        for name in ["malloc", "tc_malloc", "tc_new_aligned", "mallocx", "_rjem_mallocx", "operator new"] {
            assert!(role_of_function(name, "app") == Role::Entry, "{name}");
        }
        for name in ["new", "new_aligned", "newarray", "strdup"] {
            assert!(role_of_function(name, "app") == Role::Program, "{name}");
        }
    }
}
