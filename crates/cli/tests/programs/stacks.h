/* As many distinct call stacks as a test wants. */
#include "hazard.h"

LEAK_SITE void *allocate_along(unsigned path, int depth, size_t size);

LEAK_SITE void *turn_left(unsigned path, int depth, size_t size) { return keep(allocate_along(path, depth, size)); }
LEAK_SITE void *turn_right(unsigned path, int depth, size_t size) { return keep(allocate_along(path, depth, size)); }

/* The low `depth` bits of `path` choose the stack. */
LEAK_SITE void *allocate_along(unsigned path, int depth, size_t size) {
    if (depth == 0) return keep(malloc(size));
    return keep((path & 1 ? turn_left : turn_right)(path >> 1, depth - 1, size));
}
