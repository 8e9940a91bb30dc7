// A timer that would run out just after the program's end must not go off while the report is written.
// leaks: 2048 2
#include "hazard.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/inotify.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

/* Has `signal` arrive when the report opens the executable, whatever the machine's speed. */
static void arm(int signal) {
    int changes = inotify_init();
    CHECK(inotify_add_watch(changes, "/proc/self/exe", IN_OPEN) >= 0);
    CHECK(fcntl(changes, F_SETOWN, getpid()) == 0 && fcntl(changes, F_SETFL, O_ASYNC) == 0);
    CHECK(fcntl(changes, F_SETSIG, signal) == 0);
}

static void returning(void) { leak_here(), arm(SIGALRM); }
static void at_once(void) { leak_here(), arm(SIGTERM), _exit(3); }

int main(void) { in_child(returning), in_child(at_once); }
