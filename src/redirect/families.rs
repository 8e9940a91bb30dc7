//! The allocators that can be followed, as data. docs/allocators.md says how to add one.

use crate::hooks::entry::Shape::{self, *};
use crate::hooks::entry::Size::{self, *};

/// Functions of one shape. Their names are separated by spaces.
pub struct Group {
    pub names: &'static str,
    pub shape: Shape,
    pub may_throw: bool,
}

pub struct Family {
    pub name: &'static str,
    /// A module that has this function has the allocator. If it is exported, so are all the others.
    pub marker: &'static str,
    /// What a build may put before each name here, and before the standard ones.
    pub prefixes: &'static [&'static str],
    /// Its functions beside the standard ones.
    pub groups: &'static [Group],
    /// The allocating functions that never call another, and so need no frame around them.
    pub innermost: &'static str,
    /// Its C++ operators allocate without calling its malloc, though they may on failure.
    pub has_own_operators: bool,
    pub traces: Option<Traces>,
}

/// What gives an allocator away in an executable that exports none of it. The text settles the matter; the rest costs
/// nothing to look at, and spares other programs the search.
pub struct Traces {
    pub imports: &'static str,
    /// The least size of its thread-local variables that have a first value.
    pub thread_bytes: u64,
    /// Whether programs without it rarely have all that, so that a long search for the text is in order.
    pub is_telling: bool,
    pub text: &'static str,
}

const fn group(names: &'static str, shape: Shape) -> Group {
    Group { names, shape, may_throw: false }
}

const fn throwing(names: &'static str, size: Size) -> Group {
    Group { names, shape: Allocate { size }, may_throw: true }
}

const MALLOC: Shape = Allocate { size: Argument(0) };
const CALLOC: Shape = Allocate { size: Product(0, 1) };
const MEMALIGN: Shape = Allocate { size: Argument(1) };
const POSIX_MEMALIGN: Shape = AllocateInto { pointer: 0, size: Argument(2) };
const REALLOC: Shape = Reallocate { block: 0, size: Argument(1) };
const REALLOCARRAY: Shape = Reallocate { block: 0, size: Product(1, 2) };
const STRDUP: Shape = Allocate { size: Text { text: 0 } };
const STRNDUP: Shape = Allocate { size: TextWithin { text: 0, limit: 1 } };
const FREE: Shape = Release { block: 0 };

/// A module that defines one of these has an allocator. The other standard functions may be stand-ins that call them.
pub const CORE: [&str; 4] = ["malloc", "free", "calloc", "realloc"];

pub const STANDARD: &[Group] = &[
    group("malloc valloc pvalloc __libc_malloc", MALLOC),
    group("free cfree vfree free_sized free_aligned_sized __libc_free", FREE),
    group("calloc __libc_calloc", CALLOC),
    group("realloc reallocf __libc_realloc", REALLOC),
    group("reallocarray", REALLOCARRAY),
    group("memalign aligned_alloc __libc_memalign", MEMALIGN),
    group("posix_memalign", POSIX_MEMALIGN),
    group("strdup", STRDUP),
    group("strndup", STRNDUP),
];

pub const OPERATORS: &[Group] = &[
    throwing(
        "_Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t _ZnwmSt11align_val_t _ZnamSt11align_val_t \
         _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t",
        Argument(0),
    ),
    group(
        "_ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t _ZdlPvSt11align_val_t \
         _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t \
         _ZdaPvSt11align_val_tRKSt9nothrow_t",
        FREE,
    ),
];

/// Any one of these shows a sanitizer's runtime, whose allocator has many ways in and checks its callers' stacks.
pub const SANITIZERS: [&str; 2] = ["__sanitizer_get_allocated_size", "__interceptor_malloc"];

pub static FAMILIES: [Family; 4] = [
    Family {
        name: "mozjemalloc",
        marker: "moz_arena_free",
        prefixes: &[""],
        groups: &[
            group("moz_arena_malloc", Allocate { size: Argument(1) }),
            group("moz_arena_calloc", Allocate { size: Product(1, 2) }),
            group("moz_arena_realloc", Reallocate { block: 1, size: Argument(2) }),
            group("moz_arena_memalign", Allocate { size: Argument(2) }),
            group("moz_arena_free", Release { block: 1 }),
        ],
        innermost: "malloc moz_arena_malloc",
        has_own_operators: false,
        traces: None,
    },
    Family {
        name: "jemalloc",
        marker: "sdallocx",
        prefixes: &["", "je_", "_rjem_"],
        groups: &[
            group("mallocx", MALLOC),
            group("rallocx", REALLOC),
            group("xallocx", Resize { block: 0, size: Argument(1) }),
            group("dallocx sdallocx", FREE),
        ],
        innermost: "malloc calloc realloc mallocx rallocx",
        has_own_operators: true,
        traces: Some(Traces {
            imports: "madvise pthread_mutex_trylock",
            thread_bytes: 1024,
            is_telling: true,
            text: "<jemalloc>: ",
        }),
    },
    Family {
        name: "tcmalloc",
        marker: "free",
        prefixes: &["tc_"],
        groups: &[
            group("malloc_skip_new_handler", MALLOC),
            throwing("new newarray new_nothrow newarray_nothrow new_aligned newarray_aligned", Argument(0)),
            throwing("new_aligned_nothrow newarray_aligned_nothrow", Argument(0)),
            group(
                "delete delete_sized delete_nothrow delete_aligned delete_sized_aligned delete_aligned_nothrow",
                FREE,
            ),
            group("deletearray deletearray_sized deletearray_nothrow deletearray_aligned", FREE),
            group("deletearray_sized_aligned deletearray_aligned_nothrow", FREE),
        ],
        innermost: "",
        has_own_operators: true,
        traces: Some(Traces {
            imports: "__sbrk madvise",
            thread_bytes: 0,
            is_telling: false,
            text: "TCMallocImplementation",
        }),
    },
    Family {
        name: "mimalloc",
        marker: "free",
        prefixes: &["mi_"],
        groups: &[
            group("zalloc malloc_small zalloc_small malloc_aligned malloc_aligned_at", MALLOC),
            group("zalloc_aligned zalloc_aligned_at", MALLOC),
            group("mallocn calloc_aligned calloc_aligned_at", CALLOC),
            group("expand rezalloc realloc_aligned realloc_aligned_at rezalloc_aligned rezalloc_aligned_at", REALLOC),
            group("reallocn recalloc recalloc_aligned aligned_recalloc", REALLOCARRAY),
            group("free_size free_aligned free_size_aligned", FREE),
            throwing("new new_nothrow new_aligned new_aligned_nothrow", Argument(0)),
            throwing("new_n", Product(0, 1)),
        ],
        innermost: "",
        has_own_operators: true,
        traces: Some(Traces {
            imports: "madvise getrusage pthread_key_create",
            thread_bytes: 8,
            is_telling: false,
            text: "mimalloc: ",
        }),
    },
];

/// Each name of `groups` behind `prefix`, with its group.
pub fn named(groups: &'static [Group], prefix: &str) -> impl Iterator<Item = (String, &'static Group)> {
    groups.iter().flat_map(move |group| group.names.split(' ').map(move |name| ([prefix, name].concat(), group)))
}

/// The name of every function that is looked for, without any prefix.
pub fn bare_names() -> impl Iterator<Item = &'static str> {
    let groups = [STANDARD, OPERATORS].into_iter().chain(FAMILIES.iter().map(|family| family.groups));
    groups.flatten().flat_map(|group| group.names.split(' ')).chain(SANITIZERS)
}

/// What is left of `name` without each prefix that it has, the empty one among them.
pub fn without_prefix(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    FAMILIES.iter().flat_map(|family| family.prefixes).filter_map(|prefix| name.strip_prefix(prefix.as_bytes()))
}

/// Whether calls to a library's function of this name are counted, other than through an operator.
pub fn is_counted(name: &[u8]) -> bool {
    let is_of = |family: &Family| {
        let names = || STANDARD.iter().chain(family.groups).flat_map(|group| group.names.split(' '));
        let mut bare = family.prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        bare.any(|bare| names().any(|known| known.as_bytes() == bare))
    };
    FAMILIES.iter().any(is_of)
}

impl Group {
    pub fn has(&self, name: &str) -> bool {
        self.names.split(' ').any(|known| known == name)
    }
}

impl Family {
    /// Every name that its functions can have, with its group.
    pub fn names(&self) -> impl Iterator<Item = (String, &'static Group)> {
        self.prefixes.iter().flat_map(|prefix| named(STANDARD, prefix).chain(named(self.groups, prefix)))
    }

    pub fn markers(&self) -> impl Iterator<Item = String> {
        self.prefixes.iter().map(|prefix| [prefix, self.marker].concat())
    }

    pub fn is_innermost(&self, name: &str) -> bool {
        let mut bare = self.prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
        bare.any(|bare| self.innermost.split(' ').any(|innermost| innermost == bare))
    }
}
