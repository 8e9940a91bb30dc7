// Children that run no fork handler must not write into their parent's table. They get one of their own.
// leaks: 7168 3
#include "hazard.h"
#include <signal.h>
#include <sys/syscall.h>

LEAK_SITE void *leak_here(size_t size) { return keep(malloc(size)); }

int main(void) {
    void *inherited = leak_here(1024);
    for (int i = 0; i < 2; i++) {
        pid_t child = i ? _Fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child == 0) free(inherited), leak_here(2048 << i), _exit(0);
        expect_clean_exit(child);
    }
}
