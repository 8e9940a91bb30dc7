/* Memory that is vast, protected or laid out unusually. Arguments after the case take away means of looking at it. */
#include "cases.h"
#include "forbid.h"
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/stat.h>

void *held[4];

#define TIB (1UL << 40)

static char *reserve(size_t bytes, int sharing) {
    char *arena = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED) abort();
    return arena;
}

/* Holds 304 blocks of 10 bytes: at both ends of a vast mapping, and all over it. */
static APART void sparse(void) {
    char *arena = reserve(64 * TIB, MAP_PRIVATE);
    for (size_t offset = 0; offset < 300; offset++) *(void **)(arena + offset * offset * 777777776) = malloc(10);
    *(void **)(arena + 64 * TIB - 8) = malloc(10);
    *(void **)(arena + 32 * TIB) = malloc(10);
    char *advised = reserve(8 * TIB, MAP_PRIVATE);
    madvise(advised, 8 * TIB, MADV_RANDOM);
    *(void **)(advised + 5 * TIB) = malloc(10);
    *(void **)(reserve(8 * TIB, MAP_SHARED) + 7 * TIB) = malloc(10);
    lose(7);
}

/* The only pointers to three blocks lie in pages that cannot be read. */
static APART void protected_pages(void) {
    void **table = held[0] = aligned_alloc(4096, 8192);
    void **places[] = {table, (void **)reserve(4096, MAP_PRIVATE), (void **)reserve(4096, MAP_SHARED)};
    for (int index = 0; index < 3; index++) {
        *places[index] = malloc(1024);
        if (mprotect(places[index], 4096, PROT_NONE)) abort();
    }
    lose(7);
}

static APART void pages_protected_for_good(void) {
    protected_pages();
    forbid(SYS_mprotect);
}

static APART void protected_header(void) {
    held[0] = malloc(200000);
    if (mprotect((void *)((size_t)held[0] & -4096), 8192, PROT_NONE)) abort();
    lose(7);
}

/* Loses 100 bytes, whose only pointer lies in freed memory. Each 100 KB is below the size that gets its own mapping. */
static APART void *fill_arena(void *chain) {
    void **holder = malloc(100000);
    holder[4] = malloc(100);
    for (int count = 0; count < 200; count++) {
        void **link = malloc(100000);
        *link = *(void **)chain;
        *(void **)chain = link;
    }
    free(used(holder));
    return NULL;
}

static APART void arenas(void) {
    held[2] = malloc(1 << 20);
    held[3] = aligned_alloc(1 << 16, 1 << 20);
    fill_arena(&held[0]);
    pthread_join(start(fill_arena, &held[1]), NULL);
}

/* With a mapping in the way of the program break, the main arena goes on in mappings. */
static APART void blocked_break(void) {
    lose(7);
    char *above = (char *)((size_t)sbrk(0) + (1 << 20) & -4096);
    if (mmap(above, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != above) abort();
    arenas();
}

/* Makes a block's header look as glibc 2.43 writes it for a block with a mapping of its own. */
static APART void newer_mapped_chunk(void) {
    size_t *block = held[0] = used(malloc(1 << 20));
    if (((size_t)&block[-2] + (block[-1] & ~7)) % 4096 == 0) block[-1] -= 16;
    lose(7);
}

static APART void unknown_mapped_chunk(void) {
    size_t *block = held[0] = used(malloc(1 << 20));
    block[-1] -= 160;
    lose(7);
}

/* The block goes around the hooks, so nothing seems lost. */
static APART void direct_call(void) {
    static void *(*volatile allocate)(size_t);
    allocate = dlsym(RTLD_DEFAULT, "__libc_malloc");
    allocate(7);
}

static APART void no_memory_at_exit(void) {
    setrlimit(RLIMIT_AS, &(struct rlimit){0, RLIM_INFINITY});
}

/* The heap has room for the blocks, but the table of blocks cannot grow. */
static APART void no_memory_for_a_while(void) {
    mallopt(M_TOP_PAD, 16 << 20);
    held[0] = malloc(120000), held[1] = malloc(120000);
    no_memory_at_exit();
    held[2] = make_list(100000, 8);
    setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
}

int main(int argc, char **argv) {
    for (char **means = argv + 2; *means; means++) {
        /* A process that is not dumpable may open neither its `pagemap` nor its `mem`, unless it is root's. */
        if (!strcmp(*means, "files") && (getuid() || !chmod(".", 0777) && !setuid(65534))) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(*means, "ioctl")) forbid(SYS_ioctl);
        if (!strcmp(*means, "process_vm_readv")) forbid(SYS_process_vm_readv);
    }
    CASE(sparse); CASE(protected_pages); CASE(protected_header); CASE(arenas); CASE(blocked_break);
    CASE(newer_mapped_chunk); CASE(unknown_mapped_chunk); CASE(direct_call); CASE(no_memory_at_exit);
    CASE(no_memory_for_a_while); CASE(pages_protected_for_good);
}
