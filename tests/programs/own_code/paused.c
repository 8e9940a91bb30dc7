// Frees all that it allocates while sampling is on, and leaks after it has switched sampling off.
#include <stdlib.h>

int heapprof_set_active(int active) __attribute__((weak));

static void *volatile block;

int main(void) {
    block = malloc(3000000);
    free(block);
    heapprof_set_active(0);
    block = malloc(1000000);
    return 0;
}
