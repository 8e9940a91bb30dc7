// Other threads run on while the report is written, among destroyed objects. They must not change how the process ends.
// leaks: 10240 10
#include "hazard.h"
#include <signal.h>
#include <sys/inotify.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static int changes;
static void (*mishap)(void);
static volatile int is_slow, is_flushing;

/* The last thing that `exit` does is to flush this. */
static ssize_t write_slowly(void *unused, const char *text, size_t length) {
    is_flushing = 1, usleep(100000);
    return length;
}

/* Strikes when the report opens the executable, which is after the bare program's end. A slow thread gets
 * that far only once the report is over. */
static void *strike_late(void *unused) {
    char event[4096];
    if (read(changes, event, sizeof event) <= 0) return unused;
    while (is_slow && !is_flushing) usleep(1000);
    mishap();
    return unused;
}

static void crash(void) { *(volatile int *)keep(NULL) = 1; }
static void replace(void) { execl("/bin/false", "false", NULL); }
static void leave(void) { exit(9); }
static void leave_at_once(void) { _exit(9); }

static void exit_with_a_thread(void) {
    pthread_t thread;
    leak_here();
    if (is_slow) fputc(0, fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly}));
    CHECK(inotify_add_watch(changes = inotify_init(), "/proc/self/exe", IN_OPEN) >= 0);
    CHECK(pthread_create(&thread, NULL, strike_late, NULL) == 0);
    usleep(10000);
}

int main(void) {
    void (*mishaps[])(void) = {crash, abort, replace, leave, leave_at_once};
    for (; is_slow < 2; is_slow++) {
        for (size_t i = 0; i < sizeof mishaps / sizeof *mishaps; i++) mishap = mishaps[i], in_child(exit_with_a_thread);
    }
}
