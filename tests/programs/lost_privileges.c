// The program locks itself into an empty folder and becomes nobody, if it may.
// stderr: Leak summary:
#include "hazard.h"
#include <sys/stat.h>

int main(void) {
    mkdir("empty", 0555);
    if (chroot("empty") == 0) CHECK(chdir("/") == 0);
    setuid(65534);
    branch_out(11);
    keep(malloc(1024));
}
