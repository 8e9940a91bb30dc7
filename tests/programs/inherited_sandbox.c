// A launcher enters a sandbox that kills, and then executes the program. The filter stays, for its children too.
// leaks: 4096 4
#include "hazard.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define KILL(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static char *self;

static void enter(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL(memfd_create), KILL(rt_sigpending), KILL(madvise), KILL(linkat),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void directly(void) { enter(), execl(self, self, "inside", NULL); }
static void with_variables(void) { enter(), execle(self, self, "inside", NULL, environ); }
static void through_shell(void) { enter(), execlp("sh", "sh", "-c", "\"$0\" inside; \"$0\" inside", self, NULL); }

int main(int argc, char **argv) {
    if (argc > 1) return leak_here(), puts("inside"), 0;
    self = argv[0];
    in_child(directly), in_child(with_variables), in_child(through_shell);
}
