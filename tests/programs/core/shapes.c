/* usage: shapes SHAPE. Small heaps whose summaries are known. */
#include "hazard.h"
#include <sys/mman.h>

static inline __attribute__((always_inline)) void *inlined_helper(void) { return keep(malloc(77)); }
LEAK_SITE void with_inlined_frame(void) { inlined_helper(); }
LEAK_SITE void deep(int depth) { depth ? deep(depth - 1) : (void)keep(malloc(5)), keep(NULL); }
LEAK_SITE void *before_peak(size_t size) { return keep(malloc(size)); }
LEAK_SITE void *after_peak(size_t size) { return keep(malloc(size)); }

static void leaky_child(void) { keep(malloc(200)); }
static void clean_child(void) {}

int main(int argc, char **argv) {
    const char *shape = argv[1];
    if (!strcmp(shape, "inlined")) with_inlined_frame();
    if (!strcmp(shape, "deep")) deep(200);
    if (!strcmp(shape, "widened")) churn(5000);
    if (!strcmp(shape, "budget")) for (int i = 0; i < 4096; i++) keep(malloc(1));
    if (!strcmp(shape, "mapped")) memset(mmap(NULL, 100 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 100 << 20);
    if (!strcmp(shape, "peak")) {
        void *first = before_peak(3000);
        free(after_peak(500)), free(first), after_peak(2000);
    }
    if (!strcmp(shape, "family")) {
        keep(malloc(100)), in_child(leaky_child), in_child(clean_child);
        CHECK(chdir("/") == 0);
        if (fork() == 0) execl("/proc/self/exe", "shapes", "inlined", NULL);
        wait(NULL);
    }
    if (!strcmp(shape, "wide")) return branch_out(12), puts("ran to the end"), 7;
}
