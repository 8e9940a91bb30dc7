/* Finds the `heapprof_conf` that a program may define. Stable Rust has no weak references, and unlike dlsym,
 * a reference makes the linker export the variable from a program that links the library. */
extern const char *heapprof_conf __attribute__((weak, visibility("default")));

const char *heapprof_program_conf(void) {
    return &heapprof_conf ? heapprof_conf : 0;
}
