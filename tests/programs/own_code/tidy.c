// Holds 3 MB for a moment, and frees it all. Only stdout's buffer is left. An argument makes it end by a signal.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void *volatile block;

__attribute__((noinline)) static void load(void) {
    block = malloc(3000000);
}

int main(int argc, char **argv) {
    puts("loading");
    load();
    free(block);
    if (argc > 1)
        raise(SIGKILL);
    return 0;
}
