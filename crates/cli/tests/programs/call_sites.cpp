// Keeps 3000 bytes from a member function, and 500 from a function that is inlined into main.
#include <cstdlib>

void *volatile kept;

namespace shop {
struct Cart {
    __attribute__((noinline)) void add(int count) {
        kept = new char[count];  // the cart's line
        kept = kept;
    }
};
}  // namespace shop

static inline __attribute__((always_inline)) void inlined_helper() {
    kept = malloc(500);
}

#ifdef REBUILT
void other_code(int count) {
    for (int i = 0; i < count; i++) kept = (char *)kept + i * count;
}
#endif

int main(int argc, char **) {
#ifdef REBUILT
    for (int i = 0; i < argc; i++) kept = (char *)kept + i;
#endif
    shop::Cart().add(2999 + argc);
    inlined_helper();
}
