// Allocates through libc's callbacks, C++, a loaded library, threads and a signal, each often enough to be remembered.
#include "hazard.h"
#include <algorithm>
#include <dlfcn.h>
#include <functional>
#include <link.h>
#include <map>
#include <signal.h>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#ifdef PLUGIN
extern "C" void in_plugin(void (*back)()) { keep(strdup("plugin")), back(), keep(nullptr); }
__attribute__((constructor)) static void loaded() { keep(malloc(9)); }
#else
LEAK_SITE void leaf() { free(keep(malloc(10))); }

// The same stack pointer and the same innermost frames, with different callers.
LEAK_SITE void middle() { leaf(), keep(nullptr); }
LEAK_SITE void left() { middle(), keep((void *)1); }
LEAK_SITE void right() { middle(), keep((void *)2); }
LEAK_SITE void variable_frame(int size) { keep(alloca(size)), left(), right(), keep(nullptr); }

struct Unwinds {
    ~Unwinds() { leaf(); }
};

static void everything(void (*in_plugin)(void (*)())) {
    int numbers[] = {3, 1, 2, 5, 4};
    qsort(numbers, 5, sizeof(int), [](const void *a, const void *b) { return leaf(), *(int *)a - *(int *)b; });
    dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { return leaf(), 1; }, nullptr);
    std::map<std::string, std::vector<int>> names;
    std::function<void(int)> add = [&](int n) { names[std::string(40, 'a' + n)].push_back(n); };
    std::for_each(numbers, numbers + 5, add);
    try {
        Unwinds unwinds;
        throw std::runtime_error("a message that is too long to be kept inline");
    } catch (const std::exception &) {
    }
    in_plugin(leaf);
    variable_frame(64), variable_frame(128);
    raise(SIGUSR1);
}

int main() {
    auto in_plugin = (void (*)(void (*)()))dlsym(dlopen("./plugin.so", RTLD_NOW), "in_plugin");
    signal(SIGUSR1, [](int) { leaf(), keep(nullptr); });
    auto repeat = [=] { for (int i = 0; i < 100; i++) everything(in_plugin); };
    repeat();
    std::thread(repeat).join();
}
#endif
