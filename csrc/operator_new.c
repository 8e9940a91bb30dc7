/* The calls to an `operator new` that may throw. They are made from here, so that std::bad_alloc crosses no Rust frame.
 * The functions that are only declared are in src/hooks/operators.rs. */
#include <stdint.h>

typedef uintptr_t word;
typedef word (*operator_new)(word, word, word);

struct call {
    _Alignas(16) word block;
    word state[19];
};

operator_new heapprof_begin_new(struct call *call, const void *entry, word size, word sp, word bp);
void heapprof_finish_new(struct call *call);
word heapprof_try_new(const void *entry, word size, word alignment);
operator_new heapprof_find_new(const void *entry);

/* Both functions take what the form of `slow_stub` for C passes: see src/arch. */

word heapprof_intercept_new(word size, word second, word third, word bp, const void *entry, word sp) {
    struct call call __attribute__((cleanup(heapprof_finish_new))) = {0};
    operator_new next = heapprof_begin_new(&call, entry, size, sp, bp);
    return call.block = next(size, second, third);
}

/* Stands in when no C++ runtime follows us. One is needed only on failure, for its new-handler and its exception. */
word heapprof_substitute_new(word size, word second, word third, word bp, const void *entry) {
    (void)bp;
    word block = heapprof_try_new(entry, size, second);
    if (block) return block;
    operator_new real = heapprof_find_new(entry);
    return real ? real(size, second, third) : 0;
}
