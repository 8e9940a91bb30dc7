// The executable's malloc only counts, and hands the call to libc's or, with NEXT, to the next one.
#include "hazard.h"
#include <dlfcn.h>

static _Atomic size_t calls;

#ifdef NEXT
#define REAL(name) ({ static __typeof__(name) *real; real ?: (real = dlsym(RTLD_NEXT, #name)); })
#else
__typeof__(malloc) __libc_malloc;
__typeof__(calloc) __libc_calloc;
__typeof__(realloc) __libc_realloc;
__typeof__(free) __libc_free;
#define REAL(name) __libc_##name
#endif

__attribute__((noipa)) void *malloc(size_t size) { return calls++, REAL(malloc)(size); }
__attribute__((noipa)) void *calloc(size_t count, size_t size) { return calls++, REAL(calloc)(count, size); }
__attribute__((noipa)) void *realloc(void *old, size_t size) { return calls++, REAL(realloc)(old, size); }
__attribute__((noipa)) void free(void *block) { REAL(free)(block); }

#include "user.h"
