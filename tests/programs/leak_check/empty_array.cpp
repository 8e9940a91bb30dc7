// For a type with a destructor, `new T[0]` returns the address just past its block. Pointing past any other block does
// not keep that.
#include <cstdlib>

struct Row {
    ~Row() { __asm__ volatile("" : : "r"(this) : "memory"); }
};

Row *rows, **holder;
long *volatile past[2];

static __attribute__((noipa)) void allocate(int count) {
    rows = new Row[count];
    holder = new Row *(new Row[count]);
    past[0] = new long(1) + 1;
    past[1] = (long *)calloc(2, sizeof(long)) + 2;
}

int main(int argc, char **) {
    allocate(argc - 1);
}
