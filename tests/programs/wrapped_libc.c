// The program defines the functions that a profiler is likely to call, as checkers and tracers do. It calls none of them
// itself after its start, so any call is ours.
// flags: -rdynamic -fno-builtin
// leaks: 1024 1
#include "hazard.h"
#include <sys/syscall.h>

static void called(const char *name) {
    while (*name) syscall(SYS_write, 1, name++, 1);
    syscall(SYS_exit_group, 3);
}

#define FORBID(name) void forbidden_##name(void) __asm__(#name); void forbidden_##name(void) { called(#name); }

FORBID(memcpy) FORBID(memmove) FORBID(memset) FORBID(memcmp) FORBID(bcmp) FORBID(strlen) FORBID(strnlen)
FORBID(mmap) FORBID(mmap64) FORBID(munmap) FORBID(mremap) FORBID(sysconf) FORBID(getauxval) FORBID(getenv)
FORBID(open) FORBID(open64) FORBID(read) FORBID(write) FORBID(close) FORBID(sigaction) FORBID(clone)
FORBID(pthread_getspecific) FORBID(pthread_setspecific) FORBID(pthread_key_create) FORBID(dl_iterate_phdr)
FORBID(on_exit) FORBID(fcloseall)

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static void *work(void *unused) { return churn(20000), unused; }

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    pid_t child = fork();
    if (child == 0) work(NULL), exit(0);
    expect_clean_exit(child);
    leak_here();
}
