// The program traps on every floating-point exception, inexact results included, and tests the flags.
// flags: -lm
#include "hazard.h"
#include <fenv.h>

int main(void) {
    feclearexcept(FE_ALL_EXCEPT);
    churn(10000);
    CHECK(fetestexcept(FE_ALL_EXCEPT) == 0);
    feenableexcept(FE_ALL_EXCEPT);
    churn(10000);
    for (int i = 0; i < 100; i++) keep(malloc(100000));
}
