/* Leaves the profiler no address space, then allocates from memory that malloc already has. */
#include "hazard.h"
#include <malloc.h>
#include <sys/resource.h>

LEAK_SITE void leak_here(void) { CHECK(keep(malloc(16))); }

int main(void) {
    struct rlimit before;
    mallopt(M_MMAP_MAX, 0), mallopt(M_TRIM_THRESHOLD, 1 << 30);
    free(keep(malloc(16 << 20)));
    getrlimit(RLIMIT_AS, &before);
    setrlimit(RLIMIT_AS, &(struct rlimit){1 << 20, before.rlim_max});
    for (int i = 0; i < 100000; i++) leak_here();
    setrlimit(RLIMIT_AS, &before);
}
