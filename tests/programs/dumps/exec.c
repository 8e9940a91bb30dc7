/* exec FUNCTION PROGRAM [vfork]: runs PROGRAM through that function. If it fails, allocates more and is killed.
 * A thread allocates and frees all along. */
#include "hazard.h"
#include <fcntl.h>
#include <signal.h>

LEAK_SITE void before_exec(void) { keep(malloc(1000)); }
LEAK_SITE void after_exec(void) { keep(malloc(234)); }

static volatile int stop;
static long pairs;

LEAK_SITE void *all_along(void *unused) {
    for (; !stop; pairs++) free(keep(malloc(10)));
    return unused;
}

/* Each depth is a new stack, so the table outgrows its first chunks. */
LEAK_SITE void many_stacks(int depth) {
    keep(malloc(1));
    if (depth > 1) many_stacks(depth - 1);
    keep(0);
}

#define ARGUMENTS "sh", "-c", "echo $0 $@ $WHO", "1", "2", "3", "4", "5", "6", NULL

static int execute(const char *function, const char *program) {
    char *arguments[] = {ARGUMENTS}, *variables[] = {"WHO=given", NULL};
    if (!strcmp(function, "execve")) return execve(program, arguments, variables);
    if (!strcmp(function, "execv")) return execv(program, arguments);
    if (!strcmp(function, "execvp")) return execvp(program, arguments);
    if (!strcmp(function, "execvpe")) return execvpe(program, arguments, variables);
    if (!strcmp(function, "execl")) return execl(program, ARGUMENTS);
    if (!strcmp(function, "execlp")) return execlp(program, ARGUMENTS);
    if (!strcmp(function, "execle")) return execle(program, ARGUMENTS, variables);
    if (!strcmp(function, "fexecve")) return fexecve(open(program, O_RDONLY), arguments, variables);
    return execveat(AT_FDCWD, program, arguments, variables, 0);
}

int main(int count, char **words) {
    unsetenv("LD_PRELOAD");
    setenv("WHO", "inherited", 1);
    pthread_t thread;
    pthread_create(&thread, NULL, all_along, NULL);
    before_exec();
    many_stacks(150);
    if (count > 3) {
        pid_t child = vfork();
        if (!child) _exit(execute(words[1], words[2]));
        expect_clean_exit(child);
    } else {
        for (int attempt = 0; attempt < 5; attempt++) CHECK(execute(words[1], words[2]) == -1);
        printf("%s\n", strerrorname_np(errno));
    }
    after_exec();
    many_stacks(200);
    stop = 1;
    pthread_join(thread, NULL);
    printf("%ld pairs\n", pairs);
    fflush(stdout);
    raise(SIGKILL);
}
