// The program uses up its address space, goes on allocating and freeing, and exits with none left.
#include "hazard.h"
#include <sys/mman.h>
#include <sys/resource.h>

static void nothing(void) { free(keep(malloc(16))); }

int main(void) {
    void *reserve = keep(malloc(100000)), *fence = keep(malloc(16));
    puts("start");
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){256 << 20, 256 << 20}) == 0);
    for (size_t size = 64 << 20; size >= 4096; size /= 2)
        while (mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
    free(reserve);
    errno = 0;
    for (int i = 0; i < 2000; i++) CHECK(keep(malloc(24)) && errno == 0);
    in_child(nothing);
    while (keep(malloc(1000))) {}
    CHECK(errno == ENOMEM);
}
