// A program removes the directory that it started in, or moves into a root that lacks it. We must not make it again.
// stderr: `heapprof run` collects
#include "hazard.h"
#include <sys/stat.h>

static void jailed(void) {
    if (chroot("jail") == 0) keep(malloc(1024));
}

int main(int argc, char **argv) {
    if (argc > 1) return rmdir("../doomed");
    CHECK(mkdir("doomed", 0777) == 0 && mkdir("jail", 0777) == 0);
    pid_t child = fork();
    if (child == 0) unsetenv("HEAPPROF_ROOT"), chdir("doomed"), execl("/proc/self/exe", "x", "remove", NULL);
    expect_clean_exit(child);
    in_child(jailed);
    printf("%d %d\n", access("doomed", F_OK), rmdir("jail"));
}
