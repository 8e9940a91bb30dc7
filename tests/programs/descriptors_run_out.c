// The program can open as many files as without us, and its profile is written though none is left.
// leaks: 2048 2
#include "hazard.h"
#include <fcntl.h>
#include <sys/resource.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static void open_all(void) {
    int count = 0;
    while (open("/dev/null", O_RDONLY) >= 0) count++;
    printf("%d files, then errno %d\n", count, errno);
    leak_here();
}

int main(int argc, char **argv) {
    if (argc > 1) return in_child(open_all), open_all(), 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 128}) == 0);
    execl(argv[0], argv[0], "again", NULL);
}
