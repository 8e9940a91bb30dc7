// RLIMIT_FSIZE forbids every file, the table's memfd included. SIGXFSZ would kill the program.
#include "hazard.h"
#include <sys/resource.h>

static char *self;

static void late(void) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}), branch_out(11), keep(malloc(1024)); }
static void early(void) { late(), execl(self, self, "child", NULL); }

int main(int argc, char **argv) {
    if (argc > 1) return branch_out(11), 0;
    self = argv[0];
    in_child(late), in_child(early);
}
