// Holds 100 bytes under each of 4,096 stacks, which is several times the table's first chunk, and waits for its input.
#include "hazard.h"

LEAK_SITE void branch(int depth) {
    if (depth == 0) return (void)keep(malloc(100));
    branch(depth - 1), keep(NULL);
    branch(depth - 1), keep(NULL);
}

int main(void) {
    branch(12);
    puts("ready"), fflush(stdout);
    getchar();
}
