// Other threads run on while the report is written, among destroyed objects. They must not change how the process ends.
// leaks: 5120 5
#include "hazard.h"
#include <signal.h>
#include <sys/inotify.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static int changes;
static void (*mishap)(void);

/* Strikes when the report opens the executable, which is after the bare program's end. */
static void *strike_late(void *unused) {
    char event[4096];
    if (read(changes, event, sizeof event) > 0) mishap();
    return unused;
}

static void crash(void) { *(volatile int *)keep(NULL) = 1; }
static void replace(void) { execl("/bin/false", "false", NULL); }
static void leave(void) { exit(9); }
static void leave_at_once(void) { _exit(9); }

static void exit_with_a_thread(void) {
    pthread_t thread;
    leak_here();
    CHECK(inotify_add_watch(changes = inotify_init(), "/proc/self/exe", IN_OPEN) >= 0);
    CHECK(pthread_create(&thread, NULL, strike_late, NULL) == 0);
    usleep(10000);
}

int main(void) {
    void (*mishaps[])(void) = {crash, abort, replace, leave, leave_at_once};
    for (size_t i = 0; i < sizeof mishaps / sizeof *mishaps; i++) mishap = mishaps[i], in_child(exit_with_a_thread);
}
