/* An allocator library whose functions call one another through the PLT, and so through our hooks. */
#include "hazard.h"

void *__libc_memalign(size_t alignment, size_t size);
void *memalign(size_t alignment, size_t size) { return __libc_memalign(alignment, size); }
void *malloc(size_t size) { return keep(memalign(16, size)); }

void *calloc(size_t count, size_t size) {
    void *block = keep(malloc(count * size));
    return block ? memset(block, 0, count * size) : NULL;
}
