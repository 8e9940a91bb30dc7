// stdout and stderr are one pipe. The summary must not come before the last output, nor hide its SIGPIPE.
#include "hazard.h"

static int run(int reads) {
    int output[2], status;
    static char text[1 << 16];
    CHECK(pipe2(output, 0) == 0);
    if (!reads) close(output[0]);
    pid_t child = fork();
    if (child == 0) {
        unsetenv("HEAPPROF_ROOT"), dup2(output[1], 1), dup2(output[1], 2);
        execl("/proc/self/exe", "x", "write", NULL);
    }
    close(output[1]);
    CHECK(waitpid(child, &status, 0) == child);
    if (reads) {
        CHECK(read(output[0], text, sizeof text - 1) > 0 && strncmp(text, "the last line\n", 14) == 0);
        CHECK(!getenv("HEAPPROF_ROOT") || strstr(text, "Leak summary"));
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc > 1) return puts("the last line"), 0;
    int when_read = run(1);
    printf("%#x %#x\n", when_read, run(0));
}
