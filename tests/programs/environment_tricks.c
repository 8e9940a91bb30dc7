// The program finds the auxiliary vector behind its variables, writes a title over them, and then clears them.
// leaks: 1024 1
// stderr: Leak summary: 1024 bytes
#include "hazard.h"
#include <elf.h>

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

int main(int argc, char **argv, char **variables) {
    char **end = variables;
    while (*end) end++;
    for (Elf64_auxv_t *entry = (Elf64_auxv_t *)(end + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == AT_PAGESZ) printf("%lu\n", entry->a_un.a_val);
    memset(argv[0], 'x', end[-1] + strlen(end[-1]) - argv[0]);
    clearenv();
    leak_here();
}
