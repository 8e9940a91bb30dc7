// Calls an allocator as -fipa-ra would: with live values in the registers that it leaves alone, and an unaligned stack.
#include "arena.h"

__attribute__((used)) static char *next = arena;
__attribute__((used)) static uint64_t before[9 + 64], after[9 + 64];
__attribute__((used)) static int has_avx;

#define BEGIN(name) ".globl " #name "; .type " #name ", @function; " #name ": .cfi_startproc;"
#define END(name) ".cfi_endproc; .size " #name ", . - " #name ";"
#define EACH(code) ".set at, 0; .irp r, rax, rdi, rsi, rdx, rcx, r8, r9, r10, r11;" code "; .set at, at + 8; .endr;"
#define EACH_VECTOR(code) ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15;" code "; .endr;"

__asm__(".text;"
    BEGIN(malloc) "mov next(%rip), %rax; add %rdi, next(%rip); addq $31, next(%rip); andq $-16, next(%rip); ret;"
    END(malloc)
    BEGIN(free) "incq frees(%rip); ret;" END(free)
    ".lcomm frees, 8;"
    ".macro call_with_registers function;"
    "cmpl $0, has_avx(%rip); je 1f;" EACH_VECTOR("vmovdqu before + 72 + 32 * \\n(%rip), %ymm\\n") "1:;"
    EACH("mov before + at(%rip), %\\r") "call \\function;" EACH("mov %\\r, after + at(%rip)")
    "cmpl $0, has_avx(%rip); je 1f;" EACH_VECTOR("vmovdqu %ymm\\n, after + 72 + 32 * \\n(%rip)") "1: ret; .endm;"
    BEGIN(call_malloc) "call_with_registers malloc;" END(call_malloc)
    BEGIN(call_free) "call_with_registers free;" END(call_free));

void call_malloc(void), call_free(void);

__attribute__((noipa)) void *calloc(size_t count, size_t size) { return malloc(count * size); }

LEAK_SITE void leak_here(int frees) {
    for (int i = 0; i < 9 + 64; i++) after[i] = before[i] = 0x0101010101010101 * (i + 1);
    before[1] = 1000;
    call_malloc();
    CHECK(!memcmp(before + 1, after + 1, sizeof before - 8));
    if (!frees) return;
    before[1] = after[0];
    call_free();
    CHECK(!memcmp(before, after, sizeof before));
}

int main(void) {
    has_avx = __builtin_cpu_supports("avx");
    leak_here(0);
    for (int i = 0; i < 20000; i++) leak_here(1);
}
