"""Ways to check an implementation on many problems, for the drivers' tests."""

import re
from collections import Counter

import numpy as np

from opsweep.errors import Invalid, Unsupported
from opsweep.kernels.bindings.onednn.api import invoke
from opsweep.kernels.harness.check import check
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.harness.trial import Trial
from opsweep.kernels.spec.data_sets import EXACT
from opsweep.records import Status

REGISTRY = Registry()
parse = REGISTRY.parse


def onednn_has_bf16():
    avx512_core = 0x27  # dnnl_cpu_isa_avx512_core
    return invoke("get_effective_cpu_isa") & avx512_core == avx512_core


def statuses(lines, name="numba", threads=(1,)):
    """How many problems end in each status. None may fail, and numba may refuse none that is valid.

    Which 16-bit floats oneDNN has depends on the processor. A problem that it refuses in those types is
    checked in f32 instead, so that every processor gives the same counts.
    """
    counts = Counter()
    for number, line in enumerate(lines):
        problem, count = parse(line), threads[number % len(threads)]
        try:
            verdict = check(problem, REGISTRY.implementation(problem.driver, name).prepare, count)
        except (Invalid, Unsupported) as refusal:
            assert name != "numba" or isinstance(refusal, Invalid), line
            in_f32 = re.sub(r"(?<!fpmath=)\bb?f16\b", "f32", line)
            if name == "onednn" and isinstance(refusal, Unsupported) and in_f32 != line:
                counts += statuses([in_f32], name, (count,))
            continue
        assert verdict.status is not Status.FAILED, f"{line} on {count}: {verdict.reason}\n{verdict.detail}"
        counts[verdict.status] += 1
    return counts


def status_of(line, compute):
    """`compute(**tensors)` stands for a kernel. It gets them in logical order, and returns its outputs."""

    def prepare(problem, tensors):
        def run():
            for name, values in compute(**{name: tensors.logical(name) for name in tensors}).items():
                tensors.logical(name)[...] = np.reshape(values, tensors.specs[name].dims)

        return run

    with np.errstate(all="ignore"):
        return check(parse(line), prepare).status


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
