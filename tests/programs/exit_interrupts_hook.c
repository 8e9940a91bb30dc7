// A handler leaves through _exit or exit at a random point of an allocation, perhaps under a lock.
#include "hazard.h"
#include <signal.h>
#include <sys/time.h>

static int round;

static void leave(int number) { round % 2 ? _exit(3) : exit(4); }
static void *idle(void *unused) { return pause(), unused; }

static void allocate_until_interrupted(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, idle, NULL); /* so that malloc takes its locks */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    signal(SIGALRM, leave);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200 + round * 37}, NULL);
    for (;;) churn(64), branch_out(2);
}

int main(void) {
    for (round = 0; round < 40; round++) in_child(allocate_until_interrupted);
}
