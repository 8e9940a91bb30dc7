// Loads Ruby only after it has been allocating for a while, runs a script, and unloads it.
#include "hazard.h"
#include <dlfcn.h>

#define RUBY(type, name) ((type (*)())dlsym(ruby, name))

int main(int count, char **arguments) {
    for (int round = 0; round < 20000; round++) free(keep(malloc(64)));
    void *ruby = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    CHECK(ruby);
    RUBY(void, "ruby_init_stack")(&ruby);
    RUBY(void, "ruby_init")();
    int status = RUBY(int, "ruby_run_node")(RUBY(void *, "ruby_options")(count - 1, arguments + 1));
    dlclose(ruby);
    for (int round = 0; round < 100; round++) free(keep(malloc(1 << 20)));
    return status;
}
