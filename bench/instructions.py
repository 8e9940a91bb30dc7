"""Instructions that sampling adds, beside what `prof:true` adds to jemalloc. The exit report is left out of both."""

import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import harness
from harness import NO_REPORT, Workload

CHURN_PAIRS = 10_000_000
CLANG_LAYOUTS = 8

PROFILERS = [
    harness.BARE,
    harness.heapprof(NO_REPORT),
    harness.heapprof(f"{NO_REPORT},lg_prof_sample:19"),
    harness.jemalloc("prof:false"),
    harness.jemalloc("prof:true"),
]


def row(variants: Sequence[Workload]) -> list[str]:
    """The mean over variants of one workload."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [[pool.submit(harness.instructions, each, profiler) for each in variants] for profiler in PROFILERS]
    bare, default, wide, jemalloc, profiling = (statistics.mean(run.result() for run in own) for own in runs)
    name = variants[0].name

    def added(count: float, base: float) -> str:
        share = f"{(count - base) / CHURN_PAIRS:.2f} a pair" if "churn" in name else f"{count / base - 1:.2%}"
        return f"{(count - base) / 1e6:.1f} M ({share})"

    return [name, f"{bare / 1e6:.0f} M", added(default, bare), added(wide, bare), added(profiling, jemalloc)]


def clang_layouts() -> list[Workload]:
    """clang hashes pointers, so its own count moves by 0.2% with where its blocks lie. An unused macro shifts them."""
    clang = harness.clang()
    return [replace(clang, command=[*clang.command, "-DPAD=" + "x" * 500 * n]) for n in range(CLANG_LAYOUTS)]


def rows() -> Iterator[list[str]]:
    # Ruby cannot be counted: its collector runs at different moments in each run.
    for variants in [[harness.churn(1, CHURN_PAIRS)], [harness.python()], [harness.sqlite()], clang_layouts()]:
        if all(word in variants[0].name for word in sys.argv[1:]):
            yield row(variants)


if __name__ == "__main__":
    harness.require_packages()
    heading = ["Workload", "Bare", "heapprof, default", "heapprof, `lg_prof_sample:19`", "jemalloc, `prof:true`"]
    harness.print_table("Instructions added", heading, rows())
