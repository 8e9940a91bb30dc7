// A child that is forked when no memory is left still gets a profile of its own.
// leaks: 777 1
#include "hazard.h"
#include <sys/mman.h>
#include <sys/resource.h>

#define SPARE (32 << 20)

LEAK_SITE void leak_here(void) { keep(malloc(777)); }

static void *reserve(size_t bytes) { return mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int main(void) {
    free(keep(malloc(100)));
    void *spare = reserve(SPARE);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){256 << 20, 256 << 20}) == 0);
    for (size_t bytes = 64 << 20; bytes >= 4096; bytes /= 2)
        while (reserve(bytes) != MAP_FAILED) {}
    pid_t child = fork();
    munmap(spare, SPARE);
    if (child == 0) leak_here(), exit(0);
    expect_clean_exit(child);
}
