"""Instructions that sampling adds, beside what `prof:true` adds to jemalloc. The exit report is left out of both."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import harness

CHURN_PAIRS = 10_000_000
NO_REPORT = "prof_final:false,prof_leak:false"

PROFILERS = [
    harness.BARE,
    harness.heapprof(NO_REPORT),
    harness.heapprof(f"{NO_REPORT},lg_prof_sample:19"),
    harness.jemalloc("prof:false"),
    harness.jemalloc("prof:true"),
]


def row(workload: harness.Workload) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = pool.map(lambda profiler: harness.instructions(workload, profiler), PROFILERS)
    bare, default, wide, jemalloc, jemalloc_profiling = counts

    def added(count: int, base: int) -> str:
        share = f"{(count - base) / CHURN_PAIRS:.2f} a pair" if "churn" in workload.name else f"{count / base - 1:.2%}"
        return f"{(count - base) / 1e6:.1f} M ({share})"

    return [workload.name, f"{bare / 1e6:.0f} M", added(default, bare), added(wide, bare), added(jemalloc_profiling, jemalloc)]


def rows() -> Iterator[list[str]]:
    # Ruby cannot be counted: its collector runs at different moments in each run.
    for workload in [harness.churn(1, CHURN_PAIRS), harness.python(), harness.sqlite(), harness.clang()]:
        if all(word in workload.name for word in sys.argv[1:]):
            yield row(workload)


if __name__ == "__main__":
    harness.require_packages()
    heading = ["Workload", "Bare", "heapprof, default", "heapprof, `lg_prof_sample:19`", "jemalloc, `prof:true`"]
    harness.print_table("Instructions added", heading, rows())
