// The new-handler runs as often as without us, and sampling goes on after its exception.
// needs: libjemalloc-dev
// flags: -ljemalloc
// leaks: 1024 1
#include "hazard.h"
#include <new>

static int calls;

LEAK_SITE void leak_here() { keep(new char[1024]); }

int main() {
    volatile size_t huge = SIZE_MAX / 4;
    std::set_new_handler([] { ++calls % 3 ? churn(4) : throw std::bad_alloc(); });
    try {
        keep(new char[huge]);
    } catch (const std::bad_alloc &) {
        printf("%d calls\n", calls);
    }
    CHECK(!keep(new (std::nothrow) char[huge]));
    printf("%d calls\n", calls);
    leak_here();
}
