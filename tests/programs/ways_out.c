// Every way out keeps its status and writes one profile.
// leaks: 9216 9
#include "hazard.h"
#include <signal.h>
#include <sys/syscall.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static pthread_barrier_t together;
static void *exit_together(void *unused) { pthread_barrier_wait(&together), _exit(5); }
static void *exit_here(void *unused) { exit(4); }
static void *linger(void *unused) { return usleep(20000), unused; }
static void exit_on_signal(int number) { exit(6); }
static void exit_again(void) { _exit(8); }

static void start(void *(*body)(void *), size_t stack) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack);
    CHECK(pthread_create(&thread, &attributes, body, NULL) == 0);
}

static void quickly(void) { leak_here(), quick_exit(1); }
static void iso(void) { leak_here(), _Exit(2); }
static void raw(void) { leak_here(), syscall(SYS_exit_group, 3); }
static void from_small_thread(void) { leak_here(), start(exit_here, 16384), pause(); }
static void last_thread(void) { leak_here(), start(linger, 65536), pthread_exit(NULL); }
static void from_handler(void) { leak_here(), signal(SIGTERM, exit_on_signal), raise(SIGTERM); }
static void from_exit_handler(void) { leak_here(), atexit(exit_again); }

static void all_at_once(void) {
    leak_here();
    pthread_barrier_init(&together, NULL, 4);
    for (int i = 0; i < 3; i++) start(exit_together, 65536);
    exit_together(NULL);
}

static void with_cancellation_pending(void) {
    leak_here();
    pthread_cancel(pthread_self());
    _exit(7);
}

int main(void) {
    void (*ways[])(void) = {quickly,     iso,          raw,         from_small_thread,        last_thread,
                            from_handler, all_at_once, from_exit_handler, with_cancellation_pending};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) in_child(ways[i]);
}
