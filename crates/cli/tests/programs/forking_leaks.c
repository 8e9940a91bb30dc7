// The parent keeps 1000 bytes from before it forks, and each of three children 100. All of them dump along the way.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noipa)) void in_parent(void) { kept = malloc(1000); }

__attribute__((noipa)) void in_child(void) { kept = malloc(100); }

int main(void) {
    int (*dump)(const char *) = dlsym(RTLD_DEFAULT, "heapprof_dump");
    in_parent();
    dump(NULL);
    for (int child = 0; child < 3; child++) {
        if (fork() == 0) {
            in_child();
            dump(NULL);
            exit(0);
        }
        wait(NULL);
    }
}
