// Threads allocate from ever more stacks and free each other's blocks, until stdin closes.
// At most SLOTS + THREADS blocks of at most LARGEST bytes are ever live.
#include "stacks.h"

enum { THREADS = 3, SLOTS = 256, LARGEST = 4096 };
static void *slots[SLOTS];

static void *work(void *seed_pointer) {
    unsigned seed = (uintptr_t)seed_pointer;
    for (;;) {
        void *block = allocate_along(rand_r(&seed), 9, 1 + rand_r(&seed) % LARGEST);
        free(__atomic_exchange_n(&slots[rand_r(&seed) % SLOTS], block, __ATOMIC_ACQ_REL));
    }
}

int main(void) {
    pthread_t thread;
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&thread, NULL, work, (void *)i);
    puts("ready");
    fflush(stdout);
    getchar();
}
