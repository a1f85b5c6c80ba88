"""Ways to check an implementation on many problems, for the drivers' tests."""

import atexit
import os
import re
from collections import Counter
from functools import cache

import numpy as np

from opsweep.errors import Invalid, Unsupported
from opsweep.kernels.bindings.faults import known_fault
from opsweep.kernels.bindings.onednn.api import has_isa
from opsweep.kernels.harness.check import check
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.harness.trial import Trial, Verdict
from opsweep.kernels.spec.data_sets import EXACT
from opsweep.kernels.spec.problem import checked_tensors
from opsweep.records import Cause, Status
from opsweep.scheduler.worker.runner.handle import Runner, RunnerSpec
from opsweep.scheduler.worker.runner.messages import Visit

REGISTRY = Registry()
parse = REGISTRY.parse


def onednn_has_bf16():
    return has_isa("avx512_core")


def verdict_of(line, name="numba", threads=1):
    """Check a built-in implementation as a sweep does, with its waivers and known faults.

    Raises `Invalid` or `Unsupported` for a refusal. A known fault that shows gives the status UNSUPPORTED.
    """
    problem = parse(line)
    checked_tensors(problem)
    solver = REGISTRY.implementation(problem.driver, name)
    if not known_fault(name, problem):
        return check(problem, solver.prepare, threads, solver.waivers(problem))
    outcome = _runner(name, threads).visit(Visit(line, check=True))  # it may crash, or damage the heap
    if outcome.status is Status.UNSUPPORTED and outcome.cause is not Cause.KNOWN_FAULT:
        raise Unsupported(outcome.reason)
    return Verdict(outcome.status, outcome.reason, outcome.detail, error=outcome.error)


@cache
def _runner(name, threads):
    runner = Runner(RunnerSpec(REGISTRY.launches[name], threads, tuple(sorted(os.sched_getaffinity(0)))))
    atexit.register(runner.close)
    return runner


def statuses(lines, name="numba", threads=(1,)):
    """How many problems end in each status. None may fail, and numba may refuse none that is valid.

    Which 16-bit floats oneDNN has depends on the processor. A problem that it refuses in those types is
    checked in f32 instead, so that every processor gives the same counts. Known faults count as UNSUPPORTED.
    """
    counts = Counter()
    for number, line in enumerate(lines):
        count = threads[number % len(threads)]
        try:
            verdict = verdict_of(line, name, count)
        except (Invalid, Unsupported) as refusal:
            assert name != "numba" or isinstance(refusal, Invalid), line
            in_f32 = re.sub(r"(?<!fpmath=)\bb?f16\b", "f32", line)
            if name == "onednn" and isinstance(refusal, Unsupported) and in_f32 != line:
                counts += statuses([in_f32], name, (count,))
            continue
        assert verdict.status is not Status.FAILED, f"{line} on {count}: {verdict.reason}\n{verdict.detail}"
        counts[verdict.status] += 1
    return counts


def status_of(line, compute, waivers=()):
    """`compute(**tensors)` stands for a kernel. It gets them in logical order, and returns its outputs."""

    def prepare(problem, tensors):
        def run():
            for name, values in compute(**{name: tensors.logical(name) for name in tensors}).items():
                tensors.logical(name)[...] = np.reshape(values, tensors.specs[name].dims)

        return run

    with np.errstate(all="ignore"):
        return check(parse(line), prepare, waivers=waivers).status


def solved(line, threads=1, **inputs):
    """All tensors, once numba has solved a problem on these inputs and the reference has agreed."""
    usual = parse(line)

    class Planted(type(usual)):
        def fill(self, name, tensor, rng):
            given = inputs.get(name)
            return super().fill(name, tensor, rng) if given is None else np.reshape(given, tensor.dims)

    problem = Planted(**vars(usual))
    trial = Trial(problem, REGISTRY.implementation(problem.driver, "numba").prepare, threads)
    trial.fill(EXACT)
    trial.call()
    verdict = trial.judge()
    assert verdict.status is not Status.FAILED, f"{line}: {verdict.reason}\n{verdict.detail}"
    return {name: trial.tensors.logical(name).astype(np.float64) for name in trial.tensors}
