// A server that forks a child for each request: forks CHILDREN ALLOCATIONS.
// Each child makes that many small allocations a few frames deep, frees most of them, and exits.

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KEPT = 64, PARENT_BLOCKS = 20000 };

static void *volatile kept[KEPT];

static __attribute__((noinline)) void allocate(int depth, long index) {
    if (depth > 0) {
        allocate(depth - 1, index);
        __asm__ volatile("");
        return;
    }
    free(kept[index % KEPT]);
    kept[index % KEPT] = memset(malloc(16 + index * 37 % 500), 1, 16);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long children = atol(argv[1]), allocations = atol(argv[2]);
    for (long index = 0; index < PARENT_BLOCKS; index++) allocate(index % 8, index);
    for (long child = 0; child < children; child++) {
        if (fork() == 0) {
            for (long index = 0; index < allocations; index++) allocate(index % 16, index);
            exit(0);
        }
        int status;
        if (wait(&status) < 0 || status != 0) return 1;
    }
}
