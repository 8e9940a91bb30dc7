// An allocator in the executable, whose functions call one another. Its free does nothing.
#include "arena.h"

#ifndef KIND
#define KIND __attribute__((noipa))
#endif
#ifndef FREE_KIND
#define FREE_KIND KIND
#endif

KIND void *malloc(size_t size) { return take(size); }
FREE_KIND void free(void *block) {}
KIND void *calloc(size_t count, size_t size) { return malloc(count * size); }
KIND void *realloc(void *old, size_t size) { return moved(malloc(size), old, size); }
void cfree(void *) __attribute__((alias("free")));

#ifdef RESETS
size_t start_afresh(void) {
    size_t before = used;
    used = 0;
    return before;
}
#endif

#ifdef FOLDED
void on_event(void *) __attribute__((alias("free")));
#endif

#ifdef EARLY_THREAD
static int idle(void *unused) { return pause(); }
static void start_thread(void) {
    static char stack[1 << 16];
    clone(idle, stack + sizeof stack, CLONE_VM | CLONE_SIGHAND | CLONE_THREAD, NULL);
}
__attribute__((used, section(".preinit_array"))) static void (*before_libraries)(void) = start_thread;
#endif

#ifndef LIBRARY
#include "user.h"
#endif
