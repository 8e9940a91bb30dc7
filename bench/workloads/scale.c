/* usage: scale blocks COUNT | scale stacks COUNT [wait] | scale shallow COUNT [wait]
 * Keeps COUNT small blocks, allocated from one stack or each from its own. With `wait`, it then waits for its input to end.
 * `stacks` have 24 frames, and one more for each doubling past 2^20 of them. `shallow` ones have 7, and are at most 2^21. */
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

/* The assembly differs from case to case, so that the compiler keeps the calls apart. */
#define SITE(n, call) case n: call; __asm__ volatile("" : : "i"(n)); break;
#define SITES_4(n, call) SITE(n, call) SITE(n + 1, call) SITE(n + 2, call) SITE(n + 3, call)
#define SITES_16(n, call) SITES_4(n, call) SITES_4(n + 4, call) SITES_4(n + 8, call) SITES_4(n + 12, call)
#define SITES_64(n, call) SITES_16(n, call) SITES_16(n + 16, call) SITES_16(n + 32, call) SITES_16(n + 48, call)
#define FAN_OUT(name, call) \
    __attribute__((noipa)) static void name(long path) { switch (path % 128) { SITES_64(0, call) SITES_64(64, call) } }

FAN_OUT(inner, last = malloc(16))
FAN_OUT(middle, inner(path / 128))
FAN_OUT(outer, middle(path / 128))

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: scale blocks|stacks|shallow COUNT [wait]\n", stderr), 2;
    long count = atol(argv[2]), mask = strcmp(argv[1], "stacks") ? 0 : -1;
    int depth = DEPTH;
    while (count > 1L << depth) depth++;
    if (strcmp(argv[1], "shallow") == 0) {
        for (long i = 0; i < count; i++) outer(i);
    } else {
        for (long i = 0; i < count; i++) descend(i & mask, mask ? depth : 0);
    }
    if (argc > 3) puts("ready"), fflush(stdout), getchar();
}
