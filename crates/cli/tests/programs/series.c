// Twelve dumps of a leak, a cache that fills and a buffer that swings, through whichever profiler is loaded.
// With an argument, only memory from mmap grows instead.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *volatile kept, *volatile buffer;

__attribute__((noipa)) void leak(void) { kept = malloc(100000); }

__attribute__((noipa)) void fill_cache(void) { kept = malloc(30000000); }

__attribute__((noipa)) void swing(int step) {
    free(buffer);
    buffer = malloc(step % 2 ? 60000000 : 20000000);
}

__attribute__((weak)) int heapprof_dump(const char *);
__attribute__((weak)) int mallctl(const char *, void *, size_t *, void *, size_t);
__attribute__((weak)) void HeapProfilerDump(const char *);

static void dump(void) {
    if (heapprof_dump) heapprof_dump(NULL);
    else if (mallctl) mallctl("prof.dump", NULL, NULL, NULL, 0);
    else HeapProfilerDump("step");
}

int main(int argc, char **argv) {
    for (volatile int step = 0; step < 12; step++) {
        if (argc > 1) {
            memset(mmap(NULL, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 4 << 20);
        } else {
            leak();
            if (step < 3) fill_cache();
            swing(step);
        }
        dump();
        usleep(10000);
    }
#ifdef STAY
    write(1, "staying\n", 8);
    pause();
#endif
}
