// Loses a block, and exits from a frame whose buffer lies, unwritten, where the allocator's frames were.
#include "hazard.h"

LEAK_SITE void by_malloc(void) { keep(malloc(100)); }
LEAK_SITE void by_new(void) { keep(new char[100]); }
LEAK_SITE void use_new(void) { delete[] (char *)keep(new char[900]); }

static __attribute__((noipa)) void exit_under_buffer(void) {
    char buffer[4096];
    keep(buffer);
    exit(0);
}

int main(int, char **argv) {
    if (!strcmp(argv[1], "by_later_new")) use_new();
    strcmp(argv[1], "by_malloc") ? by_new() : by_malloc();
    exit_under_buffer();
}
