/* workers ROUNDS KIND...: starts a worker of each kind, and all of them allocate and free a MiB that many times.
   Each then prints its pid, and does the same again for each byte that it gets from stdin. */
#include <signal.h>

#include "hazard.h"

static void work(int rounds) {
    char byte;
    do {
        for (int round = 0; round < rounds; round++) free(keep(malloc(1 << 20)));
        dprintf(1, "%d\n", getpid());
    } while (read(0, &byte, 1) == 1);
    exit(0);
}

/* Works, and then leaves a grandchild to do the same at the next byte. The kernel reaps the child between them. */
static void detach(int rounds, struct sigaction on_child) {
    char byte;
    CHECK(sigaction(SIGCHLD, &on_child, NULL) == 0);
    for (int round = 0; round < rounds; round++) free(keep(malloc(1 << 20)));
    if (fork() == 0) {
        if (fork() == 0 && read(0, &byte, 1) == 1) work(rounds);
        _exit(0);
    }
    CHECK(wait(NULL) == -1);
    exit(0);
}

int main(int argc, char **argv) {
    if (argc == 2) work(atoi(argv[1]));
    for (char **kind = argv + 2; *kind; kind++) {
        if (!strcmp(*kind, "SIG_IGN")) detach(atoi(argv[1]), (struct sigaction){.sa_handler = SIG_IGN});
        if (!strcmp(*kind, "SA_NOCLDWAIT")) detach(atoi(argv[1]), (struct sigaction){.sa_flags = SA_NOCLDWAIT});
        pid_t child = fork();
        if (child == 0) {
            if (!strcmp(*kind, "chdir") || !strcmp(*kind, "exec")) CHECK(chdir("/") == 0);
            if (!strcmp(*kind, "setuid") && getuid() == 0) CHECK(setgid(65534) == 0 && setuid(65534) == 0);
            if (!strcmp(*kind, "exec")) execl("/proc/self/exe", "worker", argv[1], NULL);
            if (!strcmp(*kind, "brief")) close(0);
            if (!strcmp(*kind, "daemon")) {
                /* Its parent's end closes no input of its own, so it waits for a byte. */
                char byte;
                CHECK(read(0, &byte, 1) == 1);
            }
            work(atoi(argv[1]));
        }
        if (!strcmp(*kind, "brief")) expect_clean_exit(child);
        if (!strcmp(*kind, "daemon")) return 0;
    }
    while (wait(NULL) > 0) {}
}
