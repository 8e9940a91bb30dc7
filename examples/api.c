/* Profiles one part of a program through the C API. docs/api.md shows how to build and run it. */
#include <heapprof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Only blocks from heapprof_malloc and its siblings are recorded, and every one of those. */
const char *heapprof_conf = "scope:explicit,lg_prof_sample:0,prof_final:false,prof_leak:false";

void *cache[100], *scratch;

static void __attribute__((noinline)) fill_cache(int from, int to) {
    for (int slot = from; slot < to; slot++) cache[slot] = heapprof_malloc(5000);
}

static void print(void *stream, const char *text) { fputs(text, stream); }

int main(void) {
    scratch = malloc(1 << 20); /* Out of scope. */

    heapprof_set_active(0);
    fill_cache(0, 20); /* A warm-up, which is left out. */
    heapprof_set_active(1);
    fill_cache(20, 100);

    int error = heapprof_dump("cache.pb.gz");
    if (error) fprintf(stderr, "cannot write cache.pb.gz: %s\n", strerror(error));
    heapprof_stats_print(print, stdout);

    for (int slot = 0; slot < 100; slot++) heapprof_free(cache[slot]);
    free(scratch);
    return error != 0;
}
