/* Programs that give up rights before or during their leak check. */
#include "cases.h"
#include "forbid.h"
#include <sys/stat.h>

__attribute__((weak)) void __lsan_do_leak_check(void);
__attribute__((weak)) int __lsan_do_recoverable_leak_check(void);

static volatile int may_change_user, has_changed_user, waits_in_report;

/* This is called in the middle of the report. */
const char *__lsan_default_suppressions(void) {
    if (waits_in_report) {
        may_change_user = 1;
        usleep(200000);
        dprintf(1, "%s\n", has_changed_user ? "changed" : "waiting");
    }
    return "";
}

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
}

static APART void early_without_ptrace(void) {
    forbid(SYS_ptrace);
    start(sleep_for_ever, NULL);
    lose(7);
    __lsan_do_leak_check();
    puts("went on");
}

static void *change_user(void *unused) {
    while (!may_change_user) usleep(1000);
    setuid(getuid() ?: 65534);
    has_changed_user = 1;
    return NULL;
}

/* The stream is flushed after the report. */
static ssize_t wait_for_change(void *cookie, const char *bytes, size_t length) {
    for (int naps = 0; naps < 5000 && !has_changed_user; naps++) usleep(1000);
    dprintf(1, "%s\n", has_changed_user ? "changed" : "waiting");
    return length;
}

static APART void user_changes_at_exit(void) {
    start(change_user, NULL);
    fputs("last", fopencookie(NULL, "w", (cookie_io_functions_t){.write = wait_for_change}));
    waits_in_report = 1;
    lose(7);
}

static void print_permissions(void *page) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char permissions[5];
    for (size_t start, end; fscanf(maps, "%zx-%zx %4s%*[^\n]", &start, &end, permissions) == 3;) {
        if (start <= (size_t)page && (size_t)page < end) printf("%s ", permissions);
    }
    fclose(maps);
}

/* Each page has the only pointer to a block. The second is readable, so its neighbours could be merged with it. */
static APART void protections_stay(void) {
    static const int PROTECTIONS[] = {PROT_NONE, PROT_READ, PROT_NONE, PROT_WRITE, PROT_EXEC};
    char *pages = mmap(NULL, 5 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int index = 0; index < 5; index++) {
        *(void **)(pages + index * 4096) = malloc(100);
        if (mprotect(pages + index * 4096, 4096, PROTECTIONS[index])) abort();
    }
    if (getuid() || !chmod(".", 0777) && !setuid(65534)) prctl(PR_SET_DUMPABLE, 0);
    printf("%d ", __lsan_do_recoverable_leak_check());
    for (int index = 0; index < 5; index++) print_permissions(pages + index * 4096);
    lose(7);
}

static volatile int tracers_named;
static void count_tracer(int signal) { tracers_named++; }

/* Not every kernel has Yama, so a filter that heapprof does not see counts the calls that would reach it. */
static APART void any_tracer(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PTRACER, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    long result = SYS_seccomp;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    signal(SIGSYS, count_tracer);
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&(struct sock_fprog){4, code})
                     : "rcx", "r11", "memory");
    start(sleep_for_ever, NULL);
    lose(7);
    int is_any_lost = __lsan_do_recoverable_leak_check(), named_by_check = tracers_named;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    printf("%d %d %d", is_any_lost, named_by_check, tracers_named);
}

int main(int argc, char **argv) {
    CASE(early_without_ptrace); CASE(user_changes_at_exit); CASE(protections_stay); CASE(any_tracer);
}
