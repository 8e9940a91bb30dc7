/* usage: long_report default|handled|blocked|threads. Says when its report is under way, and holds that up for as long
 * as its input is open: the report waits in `__lsan_default_suppressions`. With `threads`, it waits for a thread that
 * cannot be stopped instead, while the others are. */
#include "cases.h"
#include <sched.h>

static const int REQUESTS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static char *first_frame;

const char *__lsan_default_suppressions(void) {
    char byte;
    write(1, "reporting\n", 10);
    read(0, &byte, 1);
    return "";
}

static void say_which_stack(int signal) {
    size_t depth = first_frame - (char *)__builtin_frame_address(0);
    dprintf(1, "handled on %s stack\n", depth < 1 << 20 ? "its own" : "another");
}

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
}

/* Nothing stops a thread while it waits for a vfork child. */
static void *wait_for_vfork_child(void *has_begun) {
    if (vfork()) return NULL;
    *(volatile int *)has_begun = 1;
    char byte;
    read(0, &byte, 1);
    syscall(SYS_exit_group, 0);
}

int main(int argc, char **argv) {
    first_frame = __builtin_frame_address(0);
    for (int index = 0; index < 4; index++) {
        if (!strcmp(argv[1], "handled")) signal(REQUESTS[index], say_which_stack);
        if (!strcmp(argv[1], "blocked")) sighold(REQUESTS[index]);
    }
    if (!strcmp(argv[1], "threads")) {
        static volatile int has_begun;
        start(sleep_for_ever, NULL);
        start(wait_for_vfork_child, (void *)&has_begun);
        while (!has_begun) sched_yield();
    }
}
