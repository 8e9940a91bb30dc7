/* Asks the preloaded library for a dump to the path in the first argument. */

extern int heapprof_dump(const char *path) __attribute__((weak));

int main(int argc, char **argv) {
    return argc != 2 || !heapprof_dump || heapprof_dump(argv[1]) != 0;
}
