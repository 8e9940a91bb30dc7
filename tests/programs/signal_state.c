// Dispositions, the mask, pending signals and the alternate stack stay as the program left them, in a child too.
#include "hazard.h"
#include <signal.h>

static void show(void) {
    sigset_t mask, pending;
    stack_t alternate;
    branch_out(11);
    sigprocmask(SIG_BLOCK, NULL, &mask), sigpending(&pending), sigaltstack(NULL, &alternate);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        printf("%d%d%d ", action.sa_handler != SIG_DFL, sigismember(&mask, number), sigismember(&pending, number));
    }
    printf("%d\n", alternate.ss_flags);
}

int main(void) {
    sigset_t some;
    sigemptyset(&some), sigaddset(&some, SIGPIPE), sigaddset(&some, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &some, NULL);
    raise(SIGPIPE), raise(SIGXFSZ);
    in_child(show);
    show();
}
