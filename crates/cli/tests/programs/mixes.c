// Keeps about 16 MiB at each of five sites with different mixes of sizes, and prints each site's bytes and blocks.
#include "hazard.h"

#define SITE(name, size)                                           \
    LEAK_SITE void name(void) {                                    \
        long bytes = 0, blocks = 0;                                \
        for (volatile long i = 0; bytes < 16 << 20; i++) {         \
            long wanted = (size);                                  \
            void *block = keep(malloc(wanted));                    \
            if (i % 3 == 0) free(block);                           \
            else bytes += wanted, blocks++;                        \
        }                                                          \
        printf("%s %ld %ld\n", #name, bytes, blocks);              \
    }

SITE(small, 200)
SITE(uniform, 1 + rand() % 8192)
SITE(near_the_period, 100000 + rand() % 400000)
SITE(small_and_huge, i % 2000 == 1 ? 2 << 20 : 500)
SITE(powers_of_two, 256 << rand() % 12)

int main(void) { small(), uniform(), near_the_period(), small_and_huge(), powers_of_two(); }
