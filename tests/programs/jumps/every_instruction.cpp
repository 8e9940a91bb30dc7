// Leaves a malloc, a realloc and a free at each of their instructions in turn, from a signal handler, in the way that the
// argument names. After each time it leaks 1000 bytes under leak_here. It prints how many times that was.
#include "hazard.h"
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>

static const greg_t TRAP_FLAG = 0x100;
static char way;
static long steps_left;
static bool has_left;
static sigjmp_buf jump_target;
static ucontext_t scheduler, coroutine;
static dl_find_object library;

LEAK_SITE void leak_here(void) { keep(malloc(1000)); }

static void on_step(int, siginfo_t *, void *interrupted) {
    greg_t *registers = ((ucontext_t *)interrupted)->uc_mcontext.gregs;
    char *next = (char *)registers[REG_RIP];
    // A trap that is blocked would kill the process. libc's allocator cannot bear being left, so only heapprof is.
    bool blocks_signals = !memcmp(next, "\x0f\x05", 2) && registers[REG_RAX] == SYS_rt_sigprocmask;
    bool is_in_library = next >= library.dlfo_map_start && next < library.dlfo_map_end;
    if (!blocks_signals && !(is_in_library && --steps_left == 0)) return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    has_left = true;
    if (blocks_signals) return;
    if (way == 'l' || way == 't') siglongjmp(jump_target, 1);
    if (way == 's') setcontext(&scheduler);
    if (way == 'p') swapcontext(&coroutine, &scheduler);
    if (way == 'e') throw 0;
    if (way == 'c') pthread_exit(NULL);
}

// Calls through these may throw, as far as the compiler knows.
static void *(*volatile reallocate)(void *, size_t) = realloc;
static void *(*volatile allocate)(size_t) = malloc;
static void (*volatile release)(void *) = free;

static __attribute__((noipa)) void set_trap_flag(greg_t flag) {
    __asm__ volatile("pushf; andq $~0x100, (%%rsp); or %0, (%%rsp); popf" : : "r"(flag) : "memory");
}

static __attribute__((noipa)) void stepped(void) {
    set_trap_flag(TRAP_FLAG);
    release(reallocate(allocate(24), 40));
    set_trap_flag(0);
}

static void *run_thread(void *) { return stepped(), nullptr; }

static void *jump_and_end_thread(void *) {
    if (!sigsetjmp(jump_target, 1)) stepped();
    return nullptr;
}

static void leave_once(void) {
    pthread_t thread;
    // This stack lies inside the thread's own, where a dead frame would too.
    char stack[64 << 10];
    static volatile bool has_begun;
    has_begun = false;
    if (way == 'l' && !sigsetjmp(jump_target, 1)) stepped();
    if (way == 's' && (getcontext(&scheduler), !has_begun)) has_begun = true, stepped();
    if (way == 'e') try { stepped(); } catch (int) {}
    if (way == 'c') CHECK(!pthread_create(&thread, NULL, run_thread, NULL) && !pthread_join(thread, NULL));
    if (way == 't') CHECK(!pthread_create(&thread, NULL, jump_and_end_thread, NULL) && !pthread_join(thread, NULL));
    if (way != 'p') return;
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, sizeof stack}, coroutine.uc_link = &scheduler;
    makecontext(&coroutine, stepped, 0);
    swapcontext(&scheduler, &coroutine);
    churn(3);
    if (steps_left == 0) swapcontext(&scheduler, &coroutine);
}

int main(int, char **arguments) {
    way = arguments[1][0];
    CHECK(_dl_find_object(dlsym(RTLD_DEFAULT, "heapprof_dump"), &library) == 0);
    struct sigaction action = {};
    action.sa_sigaction = on_step, action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGTRAP, &action, NULL);
    long rounds = 0, stride = atol(arguments[2]);
    // A round that ends by itself has had all its instructions.
    for (has_left = true; has_left; rounds++) {
        has_left = false, steps_left = 1 + rounds * stride;
        leave_once();
        leak_here();
    }
    printf("%ld\n", rounds);
}
