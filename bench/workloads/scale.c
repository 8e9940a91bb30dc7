/* usage: scale blocks COUNT | scale stacks COUNT [wait]
 * Keeps COUNT small blocks, allocated from one stack or each from its own. With `wait`, it then waits for its input to end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 20 };

static void *volatile last;

/* The bits of `path` choose the call sites. */
__attribute__((noipa)) static void descend(long path, int depth) {
    if (depth == 0) {
        last = malloc(16);
    } else if (path & 1) {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop");
    } else {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop; nop");
    }
}

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: scale blocks|stacks COUNT [wait]\n", stderr), 2;
    long count = atol(argv[2]), mask = strcmp(argv[1], "stacks") ? 0 : -1;
    for (long i = 0; i < count; i++) descend(i & mask, mask ? DEPTH : 0);
    if (argc > 3) puts("ready"), fflush(stdout), getchar();
}
