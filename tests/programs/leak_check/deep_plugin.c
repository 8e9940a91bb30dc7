/* Also built as its own plugin, which keeps the program's block in one of its own. An argument binds it deeply. */
#include "cases.h"

#include <dlfcn.h>

void keep(void *block) {
    static void **volatile holder;
    holder = malloc(100);
    holder[5] = block;
}

int main(int argc, char **argv) {
    void (*keep)(void *) = dlsym(dlopen("./plugin.so", RTLD_NOW | (argc > 1 ? RTLD_DEEPBIND : 0)), "keep");
    keep(malloc(10));
}
