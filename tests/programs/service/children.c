/* children NAME...: runs one child after another. Each prints its name and pid, and does what the words in the name say. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "hazard.h"

static void *volatile held;

#ifdef BAD_SUPPRESSION
const char *__lsan_default_suppressions(void) { return "nonsense"; }
#endif

LEAK_SITE void hold(int blocks, size_t size) {
    for (int i = 0; i < blocks; i++) {
        void **block = malloc(size);
        *block = held, held = block;
    }
}

LEAK_SITE void lose(void) {
    for (int i = 0; i < 10; i++) keep(malloc(100));
}

static void forbid_files(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unlinkat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

/* Strict mode allows no more memory to be mapped, so the heap is made large enough beforehand. */
static void grow_in_strict_mode(const char *name) {
    mallopt(M_TOP_PAD, 32 << 20), mallopt(M_MMAP_MAX, 0);
    hold(1, 1 << 20);
    dprintf(1, "%s %d\n", name, getpid());
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    hold(1, 16 << 20);
    syscall(SYS_exit, 0);
}

/* Its child runs no fork handler, installs a filter, and prints how often it has slept. */
static void clone_at_once(void) {
    if (syscall(SYS_fork) == 0) {
        struct rusage usage;
        forbid_files();
        CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
        dprintf(1, "sleeps %ld\n", usage.ru_nvcsw);
    }
    wait(NULL);
    _exit(0);
}

static void live(const char *name) {
    char byte;
    if (strstr(name, "clone")) clone_at_once();
    if (strstr(name, "strict")) grow_in_strict_mode(name);
    if (strstr(name, "sandbox")) forbid_files();
    hold(100, 1000);
    if (strstr(name, "churn")) for (int i = 0; i < 200; i++) free(keep(malloc(100000)));
    if (strstr(name, "branch")) branch_out(9);
    if (strstr(name, "spike")) free(keep(malloc(16 << 20)));
    if (strstr(name, "large")) hold(16000, 1000);
    if (strstr(name, "lose")) lose();
    if (strstr(name, "slow")) usleep(200000);
    dprintf(1, "%s %d\n", name, getpid());
    if (strstr(name, "wait")) while (read(0, &byte, 1) == 1) hold(1, 8 << 20), dprintf(1, "grew %c\n", byte);
    if (strstr(name, "kill")) raise(SIGKILL);
    if (strstr(name, "_exit")) _exit(0);
    exit(0);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[0], "child")) live(argv[1]);
    for (char **name = argv + 1; *name; name++) {
        if (fork() == 0) {
            if (strstr(*name, "exec")) execl("/proc/self/exe", "child", *name, NULL);
            live(*name);
        }
        wait(NULL);
    }
}
