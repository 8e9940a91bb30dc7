// With 3 KiB of stack left, the first call through a new library still fits.
// flags: -Wl,-z,now
// plugin: loaded
// leaks: 1024 1
#include "hazard.h"
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef PLUGIN
void allocate(void) { keep(malloc(1024)); }
#else
static void (*allocate)(void);

LEAK_SITE void leak_here(void) { allocate(), branch_out(1), keep(NULL); }

int main(void) {
    static ucontext_t fiber, back;
    char *area = mmap(NULL, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(area + 4096, 4096, PROT_READ | PROT_WRITE) == 0);
    allocate = dlsym(dlopen("./sub/libplugin.so", RTLD_NOW), "allocate");
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = area + 4096, .ss_size = 3072};
    fiber.uc_link = &back;
    makecontext(&fiber, leak_here, 0);
    CHECK(swapcontext(&back, &fiber) == 0);
}
#endif
