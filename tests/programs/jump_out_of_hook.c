// A handler leaves through siglongjmp, and so may abandon one of our locks. The allocator here can bear that.
#include "hazard.h"
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

static sigjmp_buf way_out;
static volatile int jumps;

static void jump(int number) { siglongjmp(way_out, 1); }

int main(void) {
    signal(SIGALRM, jump);
    if (sigsetjmp(way_out, 1), jumps++ < 50) {
        for (int i = 0; i < 2; i++) free(keep(malloc(24 + 16 * jumps)));
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, NULL);
        for (;;) free(keep(malloc(24 + 16 * jumps)));
    }
    churn(1000);
    puts("done");
}
