// An allocator that does not return when it is asked for LEAVE bytes, but leaves in the way that the argument names. With
// -DLIBRARY this is the allocator alone, with -DPROGRAM the program alone, and with both a program that has its own.
#include "hazard.h"
#include <setjmp.h>
#include <ucontext.h>

#define LEAVE 12345

extern "C" void leave_allocator(void);

#ifdef LIBRARY
extern "C" {
void *__libc_malloc(size_t), *__libc_realloc(void *, size_t), __libc_free(void *);
// These are not declared under their own names, which libc's header says cannot throw.
void *own_malloc(size_t) __asm__("malloc"), *own_calloc(size_t, size_t) __asm__("calloc");
void *own_realloc(void *, size_t) __asm__("realloc"), own_free(void *) __asm__("free");

__attribute__((noipa)) void *own_malloc(size_t size) {
    if (size == LEAVE) leave_allocator();
    return keep(__libc_malloc(size));
}
__attribute__((noipa)) void *own_calloc(size_t count, size_t size) {
    return memset(keep(own_malloc(count * size)), 0, count * size);
}
__attribute__((noipa)) void *own_realloc(void *block, size_t size) { return keep(__libc_realloc(block, size)); }
__attribute__((noipa)) void own_free(void *block) { __libc_free(block), keep(NULL); }
}
#endif

#ifdef PROGRAM
static char way;
static jmp_buf jump_target;
static ucontext_t scheduler;
static void *(*volatile allocate)(size_t, size_t) = calloc;

extern "C" __attribute__((noipa)) void leave_allocator(void) {
    if (way == 'l') longjmp(jump_target, 1);
    if (way == 's') setcontext(&scheduler);
    throw 0;
}

// Its buffer is never written, so the frames of the call that was left are still there, above the new call.
LEAK_SITE void leak_here(void) {
    char buffer[16 << 10];
    keep(buffer), keep(calloc(1, 100000));
}

static __attribute__((noipa)) void leave_once(void) {
    static volatile bool has_begun;
    has_begun = false;
    if (way == 'l' && !setjmp(jump_target)) allocate(1, LEAVE);
    if (way == 's' && (getcontext(&scheduler), !has_begun)) has_begun = true, allocate(1, LEAVE);
    if (way == 'e') try { allocate(1, LEAVE); } catch (int) {}
}

int main(int count, char **arguments) {
    way = arguments[1][0];
    for (int round = 0; round < 200; round++) {
        leave_once();
        if (count == 2) leak_here();
    }
}
#endif
