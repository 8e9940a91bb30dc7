/* Using a known amount of CPU time, however loaded the machine is. */
#include "hazard.h"
#include <signal.h>
#include <time.h>

static inline long thread_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Reads the clock as seldom as it can. The kernel may switch threads at each reading, so on a busy machine a thread
 * that reads it all the time is never running at a tick, and only a tick fires a CPU timer. */
static inline __attribute__((always_inline)) void burn_microseconds(long length) {
    long start = thread_microseconds(), used = 0, spins_so_far = 0;
    while (used < length) {
        long spins = 20000 + (used ? (length - used) / 3 * (spins_so_far / used) : 0);
        for (long i = 0; i < spins; i++) __asm__ volatile("");
        spins_so_far += spins;
        used = thread_microseconds() - start;
    }
}

/* Defines a thread's routine that stays on the stack while it burns. */
#define BURNER(name, milliseconds) \
    __attribute__((noipa)) void *name(void *unused) { return burn_microseconds((milliseconds) * 1000), unused; }

static inline void in_thread(void *(*routine)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, routine, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

/* The process's POSIX timers, or -1 if the kernel does not list them. */
static inline int timer_count(void) {
    FILE *list = fopen("/proc/self/timers", "r");
    char line[256];
    int count = 0;
    if (!list) return -1;
    while (fgets(line, sizeof line, list)) count += strncmp(line, "ID:", 3) == 0;
    return fclose(list), count;
}
