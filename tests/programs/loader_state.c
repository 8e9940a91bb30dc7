// dlerror is the program's own, a second libc in another namespace works, and libc unloads modules behind our back.
// plugin: loaded
// leaks: 1024 1
#include "hazard.h"
#include <dlfcn.h>
#include <iconv.h>

#ifdef PLUGIN
void call(void (*function)(void)) { churn(16), function(), keep(NULL); }
#else
static void allocate(void) { keep(malloc(1024)); }

LEAK_SITE void leak_here(void (*call)(void (*)(void))) { call(allocate), keep(NULL); }

int main(void) {
    static const char *const sets[] = {"KOI8-R", "EUC-JP", "UTF-16", "ISO-8859-2", "BIG5"};
    CHECK(dlerror() == NULL);
    CHECK(!dlopen("./missing.so", RTLD_NOW));
    branch_out(4);
    puts(dlerror());
    for (int i = 0; i < 50; i++) iconv_close(iconv_open(sets[i % 5], "UTF-8"));
    leak_here(dlsym(dlmopen(LM_ID_NEWLM, "./sub/libplugin.so", RTLD_NOW), "call"));
}
#endif
