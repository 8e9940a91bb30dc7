/* usage: endings WAY STATUS BYTES. Loses a block, unless BYTES is 0, and leaves at once with another in its frame. */
#include "cases.h"

#include <err.h>
#include <sys/time.h>

static int status;

static void leave(int signal) {
    _exit(status);
}

static APART void in_handler(void) {
    void *volatile below_the_signal_stack = malloc(5);
    struct sigaction action = {.sa_handler = leave, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
}

/* Nearly all of the time goes to the profiler's slow path, so that is where the signal comes. */
static APART void interrupted(void) {
    static struct node *volatile list;
    list = make_list(100, 64);
    signal(SIGPROF, leave);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 5000}, NULL);
    for (int size = 0;; size++) {
        list = realloc(list, 64 + size % 512);
        free(used(malloc(16)));
    }
}

int main(int argc, char **argv) {
    char signal_stack[1 << 16];
    const char *way = argv[1];
    status = atoi(argv[2]);
    printf("buffered");
    void *volatile in_frame = NULL;
    if (strcmp(way, "return")) in_frame = malloc(7);
    if (!strcmp(way, "in_handler")) sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    if (atoi(argv[3])) lose(atoi(argv[3]));
    if (!strcmp(way, "exit")) exit(status);
    if (!strcmp(way, "_exit")) _exit(status);
    if (!strcmp(way, "_Exit")) _Exit(status);
    if (!strcmp(way, "quick_exit")) quick_exit(status);
    if (!strcmp(way, "errx")) errx(status, "leaving");
    CASE(in_handler);
    CASE(interrupted);
    return status;
}

#ifdef TURNED_OFF
const char *__lsan_default_options(void) { return "detect_leaks=0"; }
#endif
