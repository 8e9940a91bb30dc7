// Burns before and after a fork and a failed exec. With a count, it replaces itself that often, and then with a copy
// that is not profiled, which checks what it was left.
#include "burn.h"
#include <sys/syscall.h>

BURNER(in_parent, 200)
BURNER(after_fork, 200)
BURNER(in_childs_thread, 200)
BURNER(after_failed_exec, 200)

static void replace(char *self, int left) {
    char count[16];
    if (left < 0) {
        uint64_t blocked, pending;
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, 8);
        syscall(SYS_rt_sigpending, &pending, 8);
        CHECK(timer_count() <= 0 && blocked == 0 && pending == 0);
        burn_microseconds(50000);
        puts("clean");
        exit(0);
    }
    if (left == 0) unsetenv("LD_PRELOAD");
    burn_microseconds(1000);
    sprintf(count, "%d", left - 1);
    execl(self, self, count, NULL);
}

int main(int count, char **arguments) {
    if (count > 1) replace(arguments[0], atoi(arguments[1]));
    in_parent(NULL);
    execl("./missing", "missing", NULL);
    after_failed_exec(NULL);
    if (fork() == 0) {
        // The child outlives its parent's file, and must not replace it.
        after_fork(NULL);
        in_thread(in_childs_thread);
        puts("child done");
    }
}
