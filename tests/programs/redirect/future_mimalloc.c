// Stands for a later mimalloc that is linked into the executable, and has a function that heapprof does not know.
#include "hazard.h"

void *__libc_malloc(size_t), __libc_free(void *);

LEAK_SITE void *mi_heap_malloc(void *heap, size_t size) { return keep(__libc_malloc(size)); }
LEAK_SITE void *mi_malloc(size_t size) { return keep(mi_heap_malloc(NULL, size)); }
LEAK_SITE void mi_free(void *block) { __libc_free(block), keep(NULL); }
LEAK_SITE void mi_free_all(void **blocks) { while (*blocks) __libc_free(*blocks++); }
LEAK_SITE void mi_free_unused(void *block) { __libc_free(block), keep(block); }

LEAK_SITE void leak_here(void) { keep(mi_malloc(100)), keep(mi_heap_malloc(NULL, 11)); }

int main(void) {
    leak_here();
#ifdef UNKNOWN
    mi_free_all((void *[]){mi_malloc(1), NULL});
#endif
}
