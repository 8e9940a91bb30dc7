// Passes a thousand blocks through each of mimalloc's less common functions. It leaves 111 bytes under leak_here, and 1000
// under each function whose name begins with "by_". With -DUNKNOWN it also frees a whole heap at once.
#include "hazard.h"
#include <mimalloc.h>

LEAK_SITE void leak_here(void) { keep(mi_malloc(111)); }

#define EACH_BLOCK(statement) \
    for (int i = 0; i < 1000; i++) blocks[i] = mi_malloc(100); \
    for (int i = 0; i < 1000; i++) { void *block = blocks[i]; statement; }

static void *blocks[1000];
static size_t size;

static void *aligned_at(void *block, size_t alignment, size_t offset) {
    CHECK(((uintptr_t)block + offset) % alignment == 0);
    return block;
}

LEAK_SITE void tidy(mi_heap_t *heap) {
    EACH_BLOCK(mi_free(mi_new_realloc(block, 5000)))
    EACH_BLOCK(mi_free(mi_new_reallocn(block, 50, 100)))
    EACH_BLOCK(CHECK(mi_reallocarr(&block, 50, 100) == 0); mi_free(block))
    EACH_BLOCK(CHECK(mi_reallocarr(&block, SIZE_MAX / 200, 100) != 0); mi_free(block))
    EACH_BLOCK(mi_free(mi_heap_realloc(heap, block, 5000)))
    EACH_BLOCK(mi_free(aligned_at(mi_recalloc_aligned_at(block, 50, 100, 256, 16), 256, 16)))
    EACH_BLOCK(mi_free(aligned_at(mi_heap_recalloc_aligned_at(heap, block, 50, 100, 512, 24), 512, 24)))
#if MI_MALLOC_VERSION >= 300
    EACH_BLOCK(mi_ufree(block, &size))
    EACH_BLOCK(mi_free(mi_urealloc(block, 5000, &size, &size)))
    EACH_BLOCK(mi_free_small(block))
#endif
}

LEAK_SITE void by_heap_malloc(mi_heap_t *heap) { keep(mi_heap_malloc(heap, 1000)); }
LEAK_SITE void by_reallocarr(void) { void *block = mi_malloc(1); mi_reallocarr(&block, 10, 100), keep(block); }
#if MI_MALLOC_VERSION >= 300
LEAK_SITE void by_umalloc(void) { keep(mi_umalloc(1000, &size)); }
LEAK_SITE void by_theap_malloc(void) { keep(mi_theap_malloc(mi_theap_get_default(), 1000)); }
#endif

int main(void) {
    mi_heap_t *heap = mi_heap_new();
    leak_here(), tidy(heap), by_heap_malloc(heap), by_reallocarr();
#if MI_MALLOC_VERSION >= 300
    by_umalloc(), by_theap_malloc();
#endif
#ifdef UNKNOWN
    mi_heap_destroy(heap);
#endif
}
