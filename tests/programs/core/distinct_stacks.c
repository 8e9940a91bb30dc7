// usage: distinct_stacks exit|dump|busy
// Loses a block of 16 bytes from each of many stacks, and prints figures in KiB about the process's memory.
#include "hazard.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

enum { STACKS = 150000, DEPTH = 20 };

// The profiler takes a function with this prefix for a part of the allocator. The stacks that come through its two
// calls are therefore one context.
LEAK_SITE void *moz_xmalloc(int call) {
    if (call == 0) return keep(malloc(16));
    return keep(calloc(1, 16));
}

// The bits of `path` choose the call sites.
LEAK_SITE void descend(long path, int depth, int call) {
    if (depth == 0) {
        keep(moz_xmalloc(call));
    } else if (path & 1) {
        descend(path >> 1, depth - 1, call);
        __asm__ volatile("nop");
    } else {
        descend(path >> 1, depth - 1, call);
        __asm__ volatile("nop; nop");
    }
}

LEAK_SITE void allocate(long paths, long blocks) {
    for (long block = 0; block < blocks; block++) descend(block % paths, DEPTH, block / paths % 2);
}

static long status_of(const char *key) {
    static char text[8192];
    int file = open("/proc/self/status", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return atol(strstr(text, key) + strlen(key));
}

static int dump(const char *path) {
    return ((int (*)(const char *))dlsym(RTLD_DEFAULT, "heapprof_dump"))(path);
}

static void fill_and_measure(void) {
    allocate(STACKS, STACKS);
    dprintf(1, "table %ld\nbefore %ld\n", status_of("RssShmem:"), status_of("VmHWM:"));
}

static pthread_barrier_t has_begun;

// Goes round the same 20,000 stacks until the process ends.
static void *allocate_for_ever(void *unused) {
    for (int round = 0;; round++) {
        allocate(20000, 40000);
        if (round == 0) pthread_barrier_wait(&has_begun);
        usleep(1000);
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    pthread_t thread;
    pthread_barrier_init(&has_begun, NULL, 2);
    if (strcmp(argv[1], "exit") == 0) {
        struct rusage usage;
        in_child(fill_and_measure);
        getrusage(RUSAGE_CHILDREN, &usage);
        dprintf(1, "after %ld\n", usage.ru_maxrss);
    } else if (strcmp(argv[1], "dump") == 0) {
        fill_and_measure();
        CHECK(dump(NULL) == 0);
        dprintf(1, "after %ld\n", status_of("VmHWM:"));
    } else if (strcmp(argv[1], "busy") == 0) {
        pthread_create(&thread, NULL, allocate_for_ever, NULL);
        pthread_barrier_wait(&has_begun);
        CHECK(dump(NULL) == 0);
    }
}
