// Built with -DPLUGIN=name, a library whose function of that name leaks. Otherwise, a host that runs and unloads two.
#include <dlfcn.h>
#include <stdlib.h>

#ifdef PLUGIN
void *volatile kept;

__attribute__((noipa)) void PLUGIN(size_t size) { kept = malloc(size); }

void run(size_t size) { PLUGIN(size); }
#else
static void use(const char *path, size_t size) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(size_t))dlsym(library, "run"))(size);
    dlclose(library);
}

int main(void) {
    use("./first.so", 111);
    use("./second.so", 222);
}
#endif
