/* The C API of libheapprof.so. docs/api.md describes it.
 *
 * Link with -lheapprof. Or define HEAPPROF_WEAK before including this file, link nothing, and test a function before
 * calling it: each is null unless the library is preloaded. */
#ifndef HEAPPROF_H
#define HEAPPROF_H

#include <stddef.h>

#ifdef HEAPPROF_WEAK
#define HEAPPROF_API __attribute__((weak, visibility("default")))
#else
#define HEAPPROF_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* A program may define this as settings in the syntax of PROFILE_CONF. The environment overrides them.
 * Without -lheapprof, export it with -Wl,--export-dynamic-symbol=heapprof_conf. */
extern __attribute__((visibility("default"))) const char *heapprof_conf;

/* Writes a profile to `path`, or under the next numbered name if that is NULL.
 * Returns 0 or an errno value, which is ENOTSUP if this process is not profiled. */
HEAPPROF_API int heapprof_dump(const char *path);

/* Switches sampling on or off for the whole process. Returns the previous state, as 1 or 0. */
HEAPPROF_API int heapprof_set_active(int active);

/* Passes the statistics to `write`, as text that is valid until it returns. With NULL they go to the log. */
HEAPPROF_API void heapprof_stats_print(void (*write)(void *opaque, const char *text), void *opaque);

/* As the standard functions, with which they may be mixed. Under scope:explicit, only their blocks are recorded. */
HEAPPROF_API void *heapprof_malloc(size_t size) __attribute__((alloc_size(1)));
HEAPPROF_API void *heapprof_calloc(size_t count, size_t size) __attribute__((alloc_size(1, 2)));
HEAPPROF_API void *heapprof_realloc(void *block, size_t size) __attribute__((alloc_size(2)));
HEAPPROF_API int heapprof_posix_memalign(void **block, size_t alignment, size_t size);
HEAPPROF_API void heapprof_free(void *block);

#ifdef __cplusplus
}
#endif

#undef HEAPPROF_API

#endif
