/* usage: stress SEED ROUNDS [SECONDS]. 64 threads allocate and free one another's blocks, while some fork, load and
 * unload a library, and take signals. It prints what it allocated and kept under counted(): objects, then bytes. */
#include "hazard.h"
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#ifdef PLUGIN
void *call(void *(*function)(uint64_t), uint64_t argument) { return keep(function(argument)); }
#else
enum { THREADS = 64, SLOTS = 4096 };

static pthread_t threads[THREADS];
static pthread_barrier_t everyone;
static size_t *_Atomic slots[SLOTS];
static atomic_ulong objects, bytes, signals;
static long rounds;
static time_t deadline;

/* Each block begins with its size. */
LEAK_SITE void *counted(uint64_t random) {
    size_t size = 8 + random % (random & 0xf00 ? 300 : 40000), *block;
    switch (random >> 20 & 3) {
    case 0: block = malloc(size); break;
    case 1: block = calloc(1, size); break;
    case 2: block = aligned_alloc(64, size); break;
    default: block = realloc(atomic_exchange(&slots[(random >> 24) % SLOTS], NULL), size);
    }
    objects++, bytes += size, *block = size;
    return keep(block);
}

static void on_signal(int number) { signals++; }

static void *work(void *seed) {
    uint64_t random = (uint64_t)seed * 0x9e3779b97f4a7c15 | 1;
    pthread_barrier_wait(&everyone);
    for (long round = 0; round < rounds || time(NULL) < deadline; round++) {
        random ^= random << 13, random ^= random >> 7, random ^= random << 17;
        void *block;
        if (random % 1021 == 0) {
            void *plugin = dlopen("./plugin.so", RTLD_NOW);
            block = ((void *(*)(void *(*)(uint64_t), uint64_t))dlsym(plugin, "call"))(counted, random);
            dlclose(plugin);
        } else {
            block = counted(random);
        }
        free(atomic_exchange(&slots[(random >> 40) % SLOTS], block));
        if (random % 101 == 0) pthread_kill(threads[(random >> 32) % THREADS], SIGUSR1);
        if (random % 8191 == 0) {
            pid_t child = fork();
            if (child == 0) churn(64), free(slots[round % SLOTS]), _exit(0);
            expect_clean_exit(child);
        }
    }
    pthread_barrier_wait(&everyone);
    return NULL;
}

int main(int argc, char **argv) {
    size_t live_objects = 0, live_bytes = 0;
    rounds = atol(argv[2]);
    deadline = argc > 3 ? time(NULL) + atol(argv[3]) : 0;
    signal(SIGUSR1, on_signal);
    pthread_barrier_init(&everyone, NULL, THREADS + 1);
    for (long i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)(atol(argv[1]) + i)) == 0);
    pthread_barrier_wait(&everyone), pthread_barrier_wait(&everyone);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < SLOTS; i++)
        if (slots[i]) live_objects++, live_bytes += *slots[i];
    CHECK(signals > 0);
    printf("%lu %lu %zu %zu\n", objects, bytes, live_objects, live_bytes);
}
#endif
