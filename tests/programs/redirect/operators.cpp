// The executable has its own operator new, which bypasses malloc unless ON_MALLOC is defined.
#include <new>

#include "arena.h"

#ifdef ON_MALLOC
void *operator new(size_t size) {
    char *block = (char *)malloc(size + 16);
    return block ? block + 16 : throw std::bad_alloc();
}
void operator delete(void *block) noexcept { free((char *)block - 16); }
#else
__attribute__((noipa)) void *operator new(size_t size) { return take(size) ?: throw std::bad_alloc(); }
__attribute__((noipa)) void operator delete(void *) noexcept {}
#endif

LEAK_SITE void leak_here() {
    keep(operator new(1000));
    keep(new char[1000]);
    operator delete(keep(operator new(512)));
    delete[] (char *)keep(new char[512]);
}

LEAK_SITE void after_failure() { operator delete(keep(operator new(1000))); }

int main(int count, char **) {
    for (int i = 0; i < 3; i++) try {
        keep(operator new(size_t(1) << 60));
        CHECK(false);
    } catch (std::bad_alloc &) {
    }
    leak_here();
    for (int i = 0; count > 1 && i < 50000; i++) after_failure();
}
