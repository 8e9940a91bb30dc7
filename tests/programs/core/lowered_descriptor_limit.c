// Lowers its descriptor limit and executes itself, as CPython's subprocess tests do. Then it lists what is open.
#include "hazard.h"
#include <fcntl.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
    if (argc == 1) {
        for (int fd = 3; fd < 100; fd++) close(fd);
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){29, 100}) == 0);
        execl(argv[0], argv[0], "child", NULL);
    }
    // This file may be executed, but is no program. So the table is withdrawn, and then put back.
    close(open("no-program", O_CREAT | O_WRONLY, 0700));
    execl("no-program", "no-program", NULL);
    for (int fd = 3; fd < 100; fd++)
        if (fcntl(fd, F_GETFD) != -1) printf("%d is open\n", fd);
}
