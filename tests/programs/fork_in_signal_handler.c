// A handler forks while the profiler may be at work, and the child returns into whatever was interrupted.
#include "hazard.h"
#include <signal.h>
#include <sys/time.h>

static volatile int forks, is_child;
static const struct itimerval soon = {.it_value.tv_usec = 300};

static void handler(int number) {
    pid_t child = fork();
    if (child == 0) return (void)(is_child = 1);
    expect_clean_exit(child);
    if (++forks < 60) setitimer(ITIMER_REAL, &soon, NULL);
}

int main(void) {
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &soon, NULL);
    while (forks < 60 && !is_child) branch_out(4);
    churn(100);
}
