// Leaks in functions whose names resemble those of Ruby, of a crate and of a C++ library.
#include <cstdlib>

void *volatile kept;

extern "C" void rb_insert() { kept = malloc(30000); }

namespace tracing {
void note() { kept = malloc(20000); }
}

namespace fmt_utils {
void pad() { kept = malloc(10000); }
}

int main() {
    rb_insert();
    tracing::note();
    fmt_utils::pad();
}
