// A master and two workers, each of which writes twelve dumps. One worker leaks orders through a container, the other
// leaks fewer bytes of sessions, and the master holds a catalogue that does not grow.
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

extern "C" __attribute__((weak)) int heapprof_dump(const char *);

namespace shop {
using Lines = std::vector<std::pair<std::string, double>>;

__attribute__((noipa)) void *remember_order() {
    auto *lines = new Lines;
    lines->reserve(200);
    return lines;
}

__attribute__((noipa)) void *open_session() { return new std::string(2000, 's'); }

__attribute__((noipa)) void *load_catalogue() {
    return new std::vector<std::string>(20000, std::string(300, 'c'));
}

__attribute__((noipa)) void render_receipt() {
    std::string receipt(5000, 'r');
    asm volatile("" : : "r"(receipt.data()) : "memory");
}

template <typename Request> __attribute__((noipa)) void serve(Request request) {
    for (int round = 0; round < 12; round++) {
        for (int count = 0; count < 400; count++) request();
        heapprof_dump(nullptr);
        usleep(10000);
    }
}
}  // namespace shop

int main(int argc, char **argv) {
    std::string role = argc > 1 ? argv[1] : "master";
    if (role == "orders") {
        shop::serve([] { shop::remember_order(); });
    } else if (role == "sessions") {
        shop::serve([] { shop::open_session(); });
    } else {
        for (const char *worker : {"orders", "sessions"}) {
            if (fork() == 0) execl(argv[0], argv[0], worker, nullptr);
        }
        shop::load_catalogue();
        shop::serve([] { shop::render_receipt(); });
        while (wait(nullptr) > 0) {
        }
    }
}
