/* The string functions that the compiler calls before src/loader/libc_imports.rs has found libc's own. They are plain,
 * because they run only for a moment. The volatile accesses keep the compiler from turning a loop back into such a call. */
#include <stddef.h>

typedef volatile unsigned char byte;

void *heapprof_early_memmove(void *target, const void *source, size_t length) {
    byte *to = target;
    const byte *from = source;
    if (to < from)
        for (size_t at = 0; at < length; at++) to[at] = from[at];
    else
        while (length--) to[length] = from[length];
    return target;
}

void *heapprof_early_memset(void *target, int value, size_t length) {
    byte *to = target;
    while (length--) to[length] = value;
    return target;
}

int heapprof_early_memcmp(const byte *one, const byte *other, size_t length) {
    for (size_t at = 0; at < length; at++)
        if (one[at] != other[at]) return one[at] - other[at];
    return 0;
}

size_t heapprof_early_strlen(const byte *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}
