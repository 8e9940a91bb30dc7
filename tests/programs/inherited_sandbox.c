// A launcher enters a sandbox that kills, and then executes the program. The filter stays, for its children too.
// leaks: 4096 4
#include "killing_filter.h"

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static char *self;

static void enter(void) {
    ENTER_FILTER(KILL(memfd_create), KILL(rt_sigpending), KILL(madvise), KILL(linkat));
}

static void directly(void) { enter(), execl(self, self, "inside", NULL); }
static void with_variables(void) { enter(), execle(self, self, "inside", NULL, environ); }
static void through_shell(void) { enter(), execlp("sh", "sh", "-c", "\"$0\" inside; \"$0\" inside", self, NULL); }

int main(int argc, char **argv) {
    if (argc > 1) return leak_here(), puts("inside"), 0;
    self = argv[0];
    in_child(directly), in_child(with_variables), in_child(through_shell);
}
