// usage: peak_of PROGRAM ARGUMENT...
// Runs the program, and prints its peak resident size in KiB.
#include "hazard.h"

#include <sys/resource.h>

int main(int argc, char **argv) {
    int status;
    struct rusage usage;
    if (fork() == 0) _exit(execv(argv[1], argv + 1));
    CHECK(wait3(&status, 0, &usage) > 0 && status == 0);
    printf("%ld\n", usage.ru_maxrss);
}
