/* idle MODE: holds a block, says that it is ready, and does nothing until its input ends. */
#include "hazard.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static volatile sig_atomic_t handled;

LEAK_SITE void hold(void) { keep(malloc(1000)); }

static void own_handler(int signal) { handled = gettid(); }

static void *idle(void *unused) {
    char byte, text[40];
    hold();
    write(1, text, sprintf(text, "%d ready", getpid()));
    CHECK(read(0, &byte, 1) == 0);
    return unused;
}

static void say_exited(void) { write(1, " exited", 7); }

/* Makes that system call fatal. */
static void forbid(int number, int flags) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){4, rules}) == 0);
}

int main(int given, char **words) {
    const char *mode = words[1];
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR2);
    if (strstr(mode, "handles")) signal(SIGUSR2, own_handler);
    if (strstr(mode, "blocks")) sigprocmask(SIG_BLOCK, &set, NULL);
    /* libc signals every thread for this, and waits for each. */
    CHECK(strstr(mode, "no sleep") || setgid(getgid()) == 0);
    if (strstr(mode, "no files")) forbid(SYS_openat, 0);
    if (strstr(mode, "no threads")) forbid(SYS_clone3, 0);
    if (strstr(mode, "no sleep")) forbid(SYS_futex, SECCOMP_FILTER_FLAG_TSYNC);
    if (strstr(mode, "forks")) {
        pid_t child = fork();
        if (child) return expect_clean_exit(child), 0;
    }
    if (strstr(mode, "leaves")) {
        pthread_t thread;
        atexit(say_exited);
        pthread_create(&thread, NULL, idle, NULL);
        pthread_exit(NULL);
    }
    idle(NULL);
    if (strstr(mode, "raw exit")) syscall(SYS_exit, 7);
    if (strstr(mode, "handles")) {
        sigemptyset(&set);
        while (!handled) sigsuspend(&set);
        CHECK(handled == getpid());
    }
    return 0;
}
