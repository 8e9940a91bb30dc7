// Sandboxes that kill or trap on any call that the bare program does not make. Each is entered in another way.
// leaks: 1024 1
#include "hazard.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static struct sock_fprog *filter(unsigned action) {
    static struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(exit_group),
        ALLOW(rt_sigreturn), ALLOW(futex), BPF_STMT(BPF_RET | BPF_K, 0),
    };
    static struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    rules[program.len - 1].k = action;
    free(keep(malloc(100)));
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    return &program;
}

static void by_prctl(void) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter(SECCOMP_RET_KILL_PROCESS)) == 0);
    branch_out(11), exit(1);
}

static void by_syscall(void) {
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, filter(SECCOMP_RET_TRAP)) == 0);
    branch_out(11), _exit(2);
}

static void strictly(void) {
    free(keep(malloc(100)));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    for (int i = 0; i < 100000; i++) free(keep(malloc(100)));
    syscall(SYS_exit, 3);
}

static void *sandboxed_thread(void *entered) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter(SECCOMP_RET_KILL_PROCESS)) == 0);
    *(volatile int *)entered = 1;
    syscall(SYS_futex, entered, 0, 1, NULL);
    for (;;) {}
}

int main(void) {
    pthread_t thread;
    static volatile int entered;
    in_child(by_prctl), in_child(by_syscall), in_child(strictly);
    /* Neither a refused filter nor another thread's costs this one its profile. */
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL) == -1 && errno == EFAULT);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, -1, filter(SECCOMP_RET_KILL_PROCESS)) == -1);
    pthread_create(&thread, NULL, sandboxed_thread, (void *)&entered);
    while (!entered) usleep(100);
    leak_here();
}
