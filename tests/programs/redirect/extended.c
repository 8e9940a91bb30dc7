// Mixes an allocator's own functions with the standard ones. It leaves 3000 bytes in 3 blocks under leak_here.
#include "hazard.h"
#include <dlfcn.h>

#if defined JEMALLOC
#include <jemalloc/jemalloc.h>
#define OWN_MALLOC(size) mallocx(size, 0)
#define OWN_REALLOC(block, size) rallocx(block, size, 0)
#define OWN_FREE(block, size) sdallocx(block, size, 0)
#define FREE_NAME "dallocx"
#elif defined TCMALLOC
#include <gperftools/tcmalloc.h>
#define OWN_MALLOC tc_malloc
#define OWN_REALLOC tc_realloc
#define OWN_FREE tc_free_sized
#define FREE_NAME "tc_free"
#else
#include <mimalloc.h>
#define OWN_MALLOC(size) mi_malloc_aligned(size, 64)
#define OWN_REALLOC mi_realloc
#define OWN_FREE mi_free_size
#define FREE_NAME "mi_free"
#endif

LEAK_SITE void leak_here(void) {
    keep(malloc(1000));
    keep(OWN_REALLOC(keep(malloc(10)), 1000));
#ifdef JEMALLOC
    void *block = mallocx(900, 0);
    CHECK(xallocx(block, 1000, 0, 0) >= 1000 && xallocx(block, 1 << 20, 0, 0) < 1 << 20);
#else
    keep(OWN_MALLOC(1000));
#endif
}

LEAK_SITE void tidy(void) {
    OWN_FREE(keep(malloc(3000)), 3000);
    free(keep(OWN_MALLOC(5000)));
    void (*looked_up)(void *, int) = dlsym(RTLD_DEFAULT, FREE_NAME);
    if (looked_up) looked_up(keep(malloc(7000)), 0);
}

LEAK_SITE void by_malloc(void) { free(keep(OWN_MALLOC(1000))); }
LEAK_SITE void by_calloc(void) { free(keep(calloc(10, 100))); }
LEAK_SITE void by_realloc(void) { free(keep(OWN_REALLOC(keep(malloc(1)), 999))); }

int main(int count, char **arguments) {
    for (int i = 0; count > 1 && i < 50000; i++) by_malloc(), by_calloc(), by_realloc();
    leak_here();
    tidy();
    puts("done");
}
