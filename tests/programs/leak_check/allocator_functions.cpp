// Loses a different power of two through each way to allocate, so that the sum tells what a suppression hid.
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

void *volatile last;

namespace {
void unnamed(int bytes) { last = malloc(bytes); }
}

namespace app {
struct alignas(64) Wide {
    char bytes[512];
};

void lose(const char *text) {
    last = new char;
    last = new (std::nothrow) short;
    last = new int[1];
    last = calloc(2, 4);
    last = realloc(malloc(1), 16);
    last = strdup(text);
    last = aligned_alloc(64, 64);
    [] { last = malloc(128); }();
    unnamed(256);
    last = new Wide;
    // This block is allocated inside the C++ runtime.
    alignas(std::string) char place[sizeof(std::string)];
    (new (place) std::string)->reserve(1023);
    last = nullptr;
}
}

int main() {
    app::lose("a text that takes 32 bytes here");
    // LeakSanitizer does not clear away stale pointers.
    memset(alloca(1 << 16), 0, 1 << 16);
}
