// Uses the parts of libc and libstdc++ that keep memory until exit, and frees all of its own.
#include "hazard.h"
#include <dlfcn.h>
#include <grp.h>
#include <iostream>
#include <locale.h>
#include <netdb.h>
#include <pwd.h>
#include <string>
#include <thread>
#include <time.h>
#include <wchar.h>

static thread_local std::string per_thread;

int main() {
    char line[64];
    time_t now = time(nullptr);
    std::ios::sync_with_stdio(false);
    setlocale(LC_ALL, "C.UTF-8");
    setenv("TZ", "Europe/Paris", 1);
    strftime(line, sizeof line, "%c", localtime(&now));
    printf("%s\n", strerror(123456));
    fgets(line, sizeof line, stdin);
    std::cout << "iostream" << std::endl;
    getpwuid(0), getgrgid(0), getservbyname("http", "tcp");
    dlopen("libm.so.6", RTLD_NOW), dlopen("./missing.so", RTLD_NOW), dlerror();
    for (int i = 0; i < 100; i++) atexit([] {});
    per_thread.assign(100, 'x');
    std::thread([] { per_thread.assign(100, 'y'); }).join();
}
