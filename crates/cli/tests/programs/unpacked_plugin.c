// As a JNI loader does, this copies a library to a temporary file and loads the copy. Built with -DPLUGIN, it is that
// library. The arguments are the steps to take, in order.
#include "hazard.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#ifdef PLUGIN
#ifdef REBUILT
__attribute__((noipa)) void wrong_name(void) { __asm__ volatile(".fill 200, 1, 0x90"); }
#endif
static __attribute__((noipa)) void grow_cache(void) { keep(malloc(1024)); }
void plugin_entry(void) { grow_cache(), keep(NULL); }
#else
static const char COPY[] = "./unpacked.so";
static void *plugin;
static int copy;

static void load(int file, const char *path) {
    int original = open("plugin.so", O_RDONLY);
    CHECK(sendfile(copy = file, original, NULL, 1 << 24) > 0);
    close(original);
    if (path == COPY) close(copy);
    CHECK(plugin = dlopen(path, RTLD_NOW));
}

static void load_copy(void) { load(open(COPY, O_CREAT | O_TRUNC | O_WRONLY, 0700), COPY); }

static void load_from_memory(const char *folder) {
    char path[64];
    int file = memfd_create("plugin", 0);
    sprintf(path, "%s/%d", folder, file);
    load(file, path);
}

LEAK_SITE void leak_here(void) { ((void (*)(void))dlsym(plugin, "plugin_entry"))(), keep(NULL); }

static void *reload_for_ever(void *unused) {
    for (;;) load_copy(), unlink(COPY), leak_here(), dlclose(plugin);
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (char **step = argv + 1; *step; step++) {
#define IS(name) (strcmp(*step, name) == 0)
        if (IS("load")) load_copy();
        else if (IS("memfd")) load_from_memory("/proc/self/fd");
        else if (IS("dev_fd")) load_from_memory("/dev/fd");
        else if (IS("close_memfd")) close(copy);
        else if (IS("leak")) leak_here();
        else if (IS("open")) CHECK(open(COPY, O_RDONLY) >= 0);
        else if (IS("remove")) CHECK(unlink(COPY) == 0);
        else if (IS("move")) CHECK(rename(COPY, "moved.so") == 0);
        else if (IS("replace")) CHECK(rename("rebuilt.so", COPY) == 0);
        else if (IS("forbid")) CHECK(chmod(COPY, 0) == 0);
        else if (IS("unload")) CHECK(dlclose(plugin) == 0);
        else if (IS("reopen")) CHECK(plugin = dlopen(COPY, RTLD_NOW));
        else if (IS("reload")) CHECK(pthread_create(&thread, NULL, reload_for_ever, NULL) == 0);
        else if (IS("remove_self")) CHECK(unlink(argv[0]) == 0);
        else if (IS("undumpable")) CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
        else if (IS("wait")) printf("waiting %d\n", getpid()), fflush(stdout), getchar();
        else if (IS("die")) raise(SIGKILL);
        else CHECK(!"a known step");
    }
}
#endif
