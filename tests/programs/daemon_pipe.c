// A reader of a daemon's stderr sees its end, even if the daemon was forked by an exit handler.
#include "hazard.h"
#include <fcntl.h>

static int hold[2];

static void become_daemon(void) {
    char byte;
    if (fork() != 0) return;
    dup2(open("/dev/null", O_WRONLY), 2);
    _exit(read(hold[0], &byte, 1));
}

int main(int argc, char **argv) {
    int errors[2];
    char number[16], text[4096];
    if (argc > 1) return hold[0] = atoi(argv[1]), atexit(become_daemon);
    CHECK(pipe2(errors, O_CLOEXEC) == 0 && pipe(hold) == 0);
    pid_t child = fork();
    if (child == 0) {
        snprintf(number, sizeof number, "%d", hold[0]);
        unsetenv("HEAPPROF_ROOT"), close(hold[1]), dup2(errors[1], 2);
        execl(argv[0], argv[0], number, NULL);
    }
    close(errors[1]);
    while (read(errors[0], text, sizeof text) > 0) {}
    expect_clean_exit(child);
}
