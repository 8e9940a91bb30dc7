// A seccomp filter that kills the process for some system calls, as in ENTER_FILTER(KILL(getpid), KILL(clone)).
#include "hazard.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define KILL(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

#define ENTER_FILTER(...) \
    do { \
        struct sock_filter rules[] = { \
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), __VA_ARGS__, BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), \
        }; \
        struct sock_fprog program = {sizeof rules / sizeof *rules, rules}; \
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0); \
    } while (0)
