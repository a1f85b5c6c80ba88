"""One visit to a case, inside the runner: fill, prepare, check, time, and check again."""

import errno
import math
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opsweep.errors import Invalid, NotEnoughMemory, Unsupported
from opsweep.kernels.bindings.faults import known_fault
from opsweep.kernels.harness.check import Checker
from opsweep.kernels.harness.registry import Registry
from opsweep.kernels.harness.trial import PASSED, Trial
from opsweep.kernels.spec.problem import checked_tensors, traffic
from opsweep.kernels.spec.tensors import Role, Tensor
from opsweep.paths import cache_folder
from opsweep.records import SOLVED, Cause, Status

from .messages import KnownFault, Outcome, Setup, Visit
from .timing import cache_flusher, calibration_ms, time_round

REFERENCE_BYTES = 24  # for each element: a reference holds about three f64 copies at a time
MAX_TENSORS = 1000  # the time to lay them out grows with the square of their number
SMALL_CASE_BYTES = 64 * 2**20  # below this, free memory is not checked


def visit(
    request: Visit, registry: Registry, setup: Setup, announce: Callable[[KnownFault], None]
) -> Outcome:
    try:
        return _visit(request, registry, setup, announce)
    except Invalid as error:
        return Outcome(Status.INVALID, str(error))
    except Unsupported as error:
        return Outcome(Status.UNSUPPORTED, str(error), cause=error.cause)
    except Exception as error:
        # A full disk is no fault of the kernel's.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = f"a disk is full; the cache is in {cache_folder()}"
            return Outcome(Status.UNSUPPORTED, reason, _traceback(error))
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        return Outcome(Status.CRASHED, reason, _traceback(error))


def _traceback(error: Exception) -> str:
    """The traceback, without the harness's own frames at its top."""
    harness = {__name__, time_round.__module__, Checker.__module__, Trial.__module__}
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in harness:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _visit(
    request: Visit, registry: Registry, setup: Setup, announce: Callable[[KnownFault], None]
) -> Outcome:
    problem = registry.parse(request.problem)
    tensors = checked_tensors(problem)
    solver = registry.implementation(problem.driver, setup.implementation)
    if fault := known_fault(setup.implementation, problem):
        announce(KnownFault(fault))
        request = replace(request, check=True)  # in every mode, or a wrong answer would get a time
    _refuse_too_large(list(tensors.values()), request.check)
    checker = Checker(problem, solver.prepare, setup.threads, {*solver.waivers(problem), *setup.waivers})
    checker.digest, outcome = request.digest, Outcome(Status.UNCHECKED)
    if request.check:
        outcome = Outcome(**vars(checker.check() if request.digest is None else PASSED))
    if outcome.status in SOLVED and (request.window or not request.check):
        outcome = _time(request, checker, outcome)
    read, written = traffic(tensors)
    return replace(
        outcome,
        kernel=checker.kernel,
        setup_ms=(checker.setup_seconds or 0) * 1e3,
        digest=checker.digest,
        waivers=tuple(sorted(checker.waivers)),
        read_bytes=read,
        written_bytes=written,
        operations=int(problem.operations()),
    )


def _time(request: Visit, checker: Checker, outcome: Outcome) -> Outcome:
    calibration = calibration_ms()  # before the calls, whose wide vectors may lower the clock
    trial = checker.timed_trial()
    if not request.window:
        return outcome
    specs = trial.tensors.specs
    warm = [trial.tensors.memory(name) for name, spec in specs.items() if spec.role is not Role.PARAMETER]
    flush_caches = None if request.cache == "none" else cache_flusher(warm if request.cache == "wei" else [])
    timed, slowest_ms = time_round(trial.run, request.window, flush_caches)
    if request.check and (verdict := checker.check_after_timing(trial)).status is Status.FAILED:
        failed = Outcome(**vars(verdict), cause=Cause.AFTER_TIMING)
        return replace(failed, reason=f"{failed.cause}, {failed.reason}")
    return replace(outcome, round=timed, slowest_ms=slowest_ms, calibration_ms=calibration)


def _refuse_too_large(tensors: list[Tensor], check: bool) -> None:
    """A dim of 0 counts as 1: an empty problem still has loops and scratch memory for its other dims."""
    if len(tensors) > MAX_TENSORS:
        raise Unsupported(f"{len(tensors):,} tensors; the limit is {MAX_TENSORS:,}")
    sizes = [math.prod(filter(None, tensor.dims)) for tensor in tensors]
    needed = sum(
        2 * max(tensor.nbytes, size) + check * REFERENCE_BYTES * size
        for tensor, size in zip(tensors, sizes, strict=True)
    )
    if needed > SMALL_CASE_BYTES and needed > (available := available_memory()):
        raise NotEnoughMemory(
            f"needs about {needed / 1e9:.4g} GB of memory; the host has {available / 1e9:.3g} GB free"
        )


def available_memory() -> int:
    """What the system has free, or less where a container or a job's control group sets a limit."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [int(fields["MemAvailable"].split()[0]) * 1024]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        root, name = ("memory", "memory.limit_in_bytes") if "memory" in controllers else ("", "memory.max")
        for folder in (Path(group), *Path(group).parents):
            file = Path(f"/sys/fs/cgroup/{root}/{folder}/{name}")
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)
