// Makes a steady number of page faults, system calls and kernel allocations, half of them in a child.
#include "hazard.h"
#include <sys/mman.h>

int main(void) {
    pid_t child = fork();
    size_t size = 5000 * 4096;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, size, MADV_NOHUGEPAGE);
    memset(keep(pages), 1, size);
    for (int i = 0, ends[2]; i < 2000; i++) {
        CHECK(pipe(ends) == 0);
        close(ends[0]), close(ends[1]);
    }
    if (child) expect_clean_exit(child);
}
