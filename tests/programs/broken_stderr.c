// stderr is a pipe that nobody reads, or that is full, or it is closed. The exit status stays, and nothing hangs.
#include "hazard.h"
#include <fcntl.h>

static char *self;
static int ends[2];

static void run_as_first_process(void) {
    unsetenv("HEAPPROF_ROOT");
    execl(self, self, "child", NULL);
}

static void unread(void) { pipe(ends), close(ends[0]), dup2(ends[1], 2), run_as_first_process(); }
static void closed(void) { close(0), close(2), run_as_first_process(); }

static void full(void) {
    pipe2(ends, O_NONBLOCK);
    while (write(ends[1], "x", 1) == 1) {}
    fcntl(ends[1], F_SETFL, 0), dup2(ends[1], 2), run_as_first_process();
}

int main(int argc, char **argv) {
    if (argc > 1) return keep(malloc(1024)), printf("lowest free descriptor: %d\n", dup(1)), 5;
    self = argv[0];
    in_child(unread), in_child(closed), in_child(full);
}
