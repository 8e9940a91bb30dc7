// A crash stays the same crash.
// status: -11
#include "hazard.h"
#include <sys/resource.h>

int main(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    in_child(abort);
    churn(256);
    fflush(stdout);
    *(volatile int *)keep(NULL) = 1;
}
