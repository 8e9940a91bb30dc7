// One thread is still in an exit handler when another, which also called exit, begins the report.
// leaks: 1024 1
#include "hazard.h"
#include <poll.h>
#include <sys/inotify.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static void *leave(void *unused) { exit(0); }

/* Returns when the report opens the executable. A libc that lets only one thread exit needs the time limit. */
static void slow_handler(void) {
    pthread_t thread;
    struct pollfd changes = {inotify_init(), POLLIN};
    CHECK(inotify_add_watch(changes.fd, "/proc/self/exe", IN_OPEN) >= 0);
    CHECK(pthread_create(&thread, NULL, leave, NULL) == 0);
    poll(&changes, 1, 1000);
}

int main(void) { leak_here(), branch_out(11), atexit(slow_handler); }
