/* Using a known amount of CPU time, however loaded the machine is. */
#include "hazard.h"
#include <signal.h>
#include <time.h>

static inline long thread_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void burn_microseconds(long length) {
    for (long end = thread_microseconds() + length; thread_microseconds() < end;)
        for (int i = 0; i < 20000; i++) __asm__ volatile("");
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
