"""Real nightly sweeps of C kernels with planted slowdowns: what is found, rightly or not, and at what cost.

    python benchmarks/nights.py FOLDER [--trials 5] [--sizes 24] [--nights 10]

The kernels are a copy and a ReLU, from a third of L1 to twice all the caches, at one thread and at all.
Each night is a new commit, which is built and swept. The machine code never changes: a table tells a kernel
to spin for a share of its own time after its work, so a slowdown has a known size. A trial has two
histories:

    threshold 5%   an eighth of the cases slow by 1% a night; the others by 8%, on one of the last two nights
    threshold 2%   two nights, on each of which a third of the cases slow by 3%

On every fourth night, from the second, a neighbour copies memory on the first core. FOLDER keeps each
history's database and figures, so an interrupted benchmark goes on from its last whole history.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from common import opsweep as command
from common import report

# isort: split
from support import commit, write

import opsweep
from opsweep.kernels import tuning
from opsweep.scheduler.worker.cores import usable_cores

KERNELS = """
#include <omp.h>
#include <time.h>

struct job { const float *src; float *dst; long n, passes, threads, relu; double slowdown; };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void pass(const float *restrict src, float *restrict dst, long n, long relu) {
    if (relu) for (long i = 0; i < n; i++) dst[i] = src[i] < 0 ? 0 : src[i];
    else for (long i = 0; i < n; i++) dst[i] = src[i];
    __asm__ volatile("" ::: "memory");
}

void run(const struct job *job) {
    double start = now();
    #pragma omp parallel num_threads(job->threads)
    {
        long lines = job->n / 16, thread = omp_get_thread_num();
        long first = lines * thread / job->threads * 16, last = lines * (thread + 1) / job->threads * 16;
        for (long i = 0; i < job->passes; i++)
            pass(job->src + first, job->dst + first, last - first, job->relu);
    }
    double end = start + (now() - start) * (1 + job->slowdown);
    while (now() < end) {}
}
"""
PLUGIN = """
import ctypes, functools, json, pathlib, struct
import opsweep

HERE = pathlib.Path(__file__).parent
LIBRARY = ctypes.CDLL(str(HERE / "kernels.so"))
PASS_BYTES = 4 << 20  # a small kernel is repeated, so that the call from Python is a small part of its time

def prepare(problem, tensors):
    from slowdowns import SLOWDOWNS

    src, dst, threads = tensors["src"], tensors["dst"], tensors.threads
    passes, slowdown = max(1, PASS_BYTES // src.nbytes), SLOWDOWNS.get((src.size, threads), 0)
    job = src.ctypes.data, dst.ctypes.data, src.size, passes, threads, problem.driver == "eltwise", slowdown
    return functools.partial(LIBRARY.run, struct.pack("PPlllld", *job))

for driver in ("reorder", "eltwise"):
    opsweep.implementation(driver, name="c")(prepare)
"""
BUILD = "cc -O3 -march=native -fopenmp -fno-builtin -shared -fPIC kernels.c -o kernels.so"
NEIGHBOUR = "a, b = bytearray(1 << 28), bytearray(1 << 28)\nwhile True: b[:] = a"
CREEP, STEP, FINE_STEP = 0.01, 0.08, 0.03
CHEAP_MS = 5


def lengths(count, largest=2 * tuning.ALL_CACHE_BYTES):
    """Elements of src and of dst, in whole cache lines."""
    total_bytes = np.geomspace(tuning.L1_BYTES / 3, largest, count)
    return [16 * round(nbytes / 8 / 16) for nbytes in total_bytes]


def batch(sizes, threshold):
    cases = [
        {"driver": "reorder", "shapes": sizes[1::2]},
        {"driver": "eltwise", "alg": "relu", "shapes": sizes[::2]},
    ]
    settings = {
        "plugins": "plugin.py",
        "impl": "c",
        "threads": [1, "all"],
        "findings": {"threshold": threshold},
    }
    return json.dumps({"source": {"repo": "repo", "build": BUILD}, **settings, "cases": cases})


@contextmanager
def neighbour(is_present):
    pin = ["taskset", "--cpu-list", str(usable_cores()[0])]
    process = subprocess.Popen([*pin, sys.executable, "-c", NEIGHBOUR]) if is_present else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


def has_neighbour(night):
    return night % 4 == 2


def case_of(row):
    return int(row.problem.split()[-1]), row.threads


def sweep_nights(folder, sizes, threshold, nights, planted, step, creeping=()):
    """Sweep night 0 and `nights` more. `planted` has the night on which each case slows by `step`."""
    shutil.rmtree(folder, ignore_errors=True)
    write(folder / "b.yaml", batch(sizes, threshold))
    seconds = []
    for night in range(nights + 1):
        slowdowns = {case: step for case, first in planted.items() if night >= first}
        slowdowns |= dict.fromkeys(creeping, (1 + CREEP) ** night - 1)
        table = f"SLOWDOWNS = {slowdowns}  # night {night}"
        commit(folder / "repo", kernels_c=KERNELS, plugin_py=PLUGIN, slowdowns_py=table)
        with neighbour(has_neighbour(night)):
            seconds.append(command("run", "b.yaml", "--db", "opsweep.db", cwd=folder).seconds)
    return seconds


def tally(folder, seconds, planted, creeping=()):
    """Count from what the sweeps stored. Night 0 is run 1."""
    db, counts, missed = folder / "opsweep.db", Counter(), []
    results = opsweep.history(db=db).query("run > 1")
    assert set(results.status) == {"passed"}
    found = {(case_of(row), row.run - 1, row.kind) for row in opsweep.findings(db=db).itertuples()}
    wanted = {(case, night, "slower") for case, night in planted.items()}
    reported = {one for one in found if one[0] in creeping and one[2] == "slower"}
    # A slowdown that is missed on its night and found on a later one counts as missed, and not as false too.
    late = {(case, night + 1, kind) for case, night, kind in wanted - found}
    for row in results.itertuples():
        case, night = case_of(row), row.run - 1
        counts["cases"] += 1
        counts["paired"] += row.ratio > 0
        counts["unchanged"] += row.ratio > 0 and case not in creeping and night < planted.get(case, np.inf)
        counts["cheap"] += row.time_ms < CHEAP_MS
        if (case, night, "slower") in wanted - found:
            missed.append(
                f"{case} on night {night}: {row.ratio:.3f} ({row.ratio_low:.3f} to {row.ratio_high:.3f})"
            )
    counts.update(planted=len(wanted), found=len(wanted & found), creeping=len(creeping))
    counts.update(reported=len({case for case, _, _ in reported}), seconds=sum(seconds[1:]))
    return {
        "counts": counts,
        "missed": missed,
        "false": list(map(str, found - wanted - reported - late)),
        "seconds": {
            night: one * (len(seconds) - 1) / len(results) for night, one in enumerate(seconds) if night
        },
    }


def history(folder, sizes, threshold, nights, planted, step, creeping=()):
    if not (figures := folder.with_suffix(".json")).exists():
        seconds = sweep_nights(folder, sizes, threshold, nights, planted, step, creeping)
        figures.write_text(json.dumps(tally(folder, seconds, planted, creeping)))
    return json.loads(figures.read_text())


def trial(folder, number, arguments):
    """The figures of its histories, by threshold."""
    sizes, nights, figures = lengths(arguments.sizes), arguments.nights, {}
    cases = [(size, threads) for size in sizes for threads in sorted({1, len(usable_cores())})]
    random.Random(number).shuffle(cases)
    if 5 in arguments.thresholds:
        creeping, others = cases[: len(cases) // 8], cases[len(cases) // 8 :]
        planted = {case: max(1, nights - index % 2) for index, case in enumerate(others)}
        figures[5] = history(folder / f"trial-{number}-5", sizes, "5%", nights, planted, STEP, creeping)
    if 2 in arguments.thresholds:
        planted = {case: index % 3 for index, case in enumerate(cases) if index % 3}
        figures[2] = history(folder / f"trial-{number}-2", sizes, "2%", 2, planted, FINE_STEP)
    return figures


def summarise(name, trials, nights):
    """Each of `trials` is a dict from `trial`."""
    for threshold, step in ((5, STEP), (2, FINE_STEP)):
        if not (own := [figures[threshold] for figures in trials if threshold in figures]):
            continue
        counts = sum((Counter(one["counts"]) for one in own), Counter())
        costs = [(has_neighbour(int(night)), cost) for one in own for night, cost in one["seconds"].items()]
        parts = [
            f"{counts['found']} of {counts['planted']} slowdowns of {step:.0%} found on their night",
            f"{sum(len(one['false']) for one in own)} false in {counts['unchanged']} unchanged pairs",
            f"{counts['paired']} of {counts['cases']} cases paired, {counts['cheap']} under {CHEAP_MS} ms",
            f"{counts['seconds'] / counts['cases']:.2f} s a case, of the sweeps' whole wall time",
        ]
        if crowded := [cost for is_crowded, cost in costs if is_crowded]:
            parts[-1] += f" ({statistics.fmean(crowded):.2f} s with the neighbour)"
        if counts["creeping"]:
            parts.append(
                f"1% a night reported for {counts['reported']} of {counts['creeping']} in {nights} nights"
            )
        report(f"{name}, threshold {threshold}%", "; ".join(parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--sizes", type=int, default=24, help="each is a case at one thread, and at all")
    parser.add_argument("--nights", type=int, default=10, help="at the threshold of 5%%")
    parser.add_argument("--thresholds", type=int, nargs="+", choices=(5, 2), default=(5, 2))
    parser.add_argument("--unchanged", type=int, default=0, help="sizes for a history with no slowdown")
    arguments, trials = parser.parse_args(), []
    for number in range(1, arguments.trials + 1):
        trials.append(trial(arguments.folder, number, arguments))
        summarise(f"trial {number}", trials[-1:], arguments.nights)
        for threshold, figures in trials[-1].items():
            for kind in ("missed", "false"):
                for line in figures[kind]:
                    report(f"  {kind} at {threshold}%", line)
    summarise("all trials", trials, arguments.nights)
    if arguments.unchanged:  # only to a quarter of L3, as larger cases cost ten times as much
        sizes = sorted(set(lengths(arguments.unchanged, tuning.L3_BYTES / 4)))
        summarise("unchanged", [{5: history(arguments.folder / "unchanged", sizes, "5%", 2, {}, STEP)}], 2)


if __name__ == "__main__":
    main()
