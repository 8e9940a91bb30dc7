// Leaks through libc. With -DLIBRARY it is the function alone, and with -DCALLER the rest.
#include <stdlib.h>
#include <string.h>

static char *volatile kept;
void keep_copy(const char *text);

#ifndef CALLER
__attribute__((noinline)) void keep_copy(const char *text) {
    kept = strdup(text); // guilty
}
#endif

#ifndef LIBRARY
int main(void) {
    static char text[100000];
    memset(text, 'x', sizeof text - 1);
    keep_copy(text);
    return 0;
}
#endif
