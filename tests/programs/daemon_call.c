// The parent of daemon() leaves through libc's inner _exit. What it allocated is in its profile alone.
// leaks: 4096 4
#include "hazard.h"
#include <sys/stat.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static int report[2];

static void become_daemon(int stays, int keeps_streams) {
    struct stat input;
    char folder[4096];
    leak_here();
    CHECK(daemon(stays, keeps_streams) == 0);
    leak_here();
    dprintf(report[1], "leader %d, in root %d, streams on a device %d\n", getsid(0) == getpid(),
            strcmp(getcwd(folder, sizeof folder), "/") == 0, fstat(1, &input) == 0 && S_ISCHR(input.st_mode));
}

static void fully(void) { become_daemon(0, 0); }
static void barely(void) { become_daemon(1, 1); }

static void watch(void (*body)(void)) {
    char byte;
    CHECK(pipe(report) == 0);
    in_child(body), close(report[1]);
    while (read(report[0], &byte, 1) == 1) putchar(byte);
}

int main(void) { watch(fully), watch(barely); }
