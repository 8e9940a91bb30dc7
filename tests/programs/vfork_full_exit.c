// A vfork child that calls exit uses up its parent's exit handlers. The parent must still write its profile.
// leaks: 2048 2
// stderr: Leak summary: 2048 bytes
#include "hazard.h"
#include <err.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static void goodbye(void) { puts("goodbye"); }

int main(void) {
    int status;
    leak_here(), atexit(goodbye), puts("buffered");
    for (int way = 0; way < 3; way++) {
        pid_t child = vfork();
        if (child == 0) way == 0 ? exit(4) : way == 1 ? errx(5, "no program") : quick_exit(6);
        CHECK(waitpid(child, &status, 0) == child);
        printf("status %#x\n", status);
    }
    leak_here();
}
