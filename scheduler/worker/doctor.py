"""What makes this host noisy, and how to fix it."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from ...errors import InputError
from ...paths import cache_folder, state_folder
from ...records import BUILT_IN_IMPLEMENTATIONS, Host, Launch, Probe
from .host import describe_host, probe_host
from .runner.handle import Runner, RunnerSpec
from .topology import siblings

MAX_NOISE, MAX_STEAL, MAX_BUSY = 0.02, 0.01, 0.05
WATCH_SECONDS = 0.5
FIXES = {
    "repeats": "fix what is marked below, or use a dedicated host",
    "governor": "cpupower frequency-set -g performance",
    "turbo": "the clock follows the temperature: write 1 to intel_pstate/no_turbo, "
    "or 0 to cpufreq/boost, in /sys/devices/system/cpu",
    "hyper-threads": "opsweep leaves the other threads idle; keep other programs off them, or turn SMT off",
    "steal time": "other guests take these cores: use a dedicated or bare-metal instance",
    "load": "sweep when nothing else runs",
    "swap": "free some memory, or turn swap off with swapoff -a",
}


@dataclass(frozen=True)
class HostCheck:
    check: str
    found: str
    fix: str = ""  # empty where all is well


def examine() -> list[HostCheck]:
    host = describe_host()
    busy = _busy_processes()
    probe = probe_host(host)
    return [*_identity(host, probe), *_noise(host, probe), busy, *_folders(), *_implementations(host)]


def _identity(host: Host, probe: Probe) -> list[HostCheck]:
    peaks = [
        HostCheck(f"peak, {name}", f"{peak.f32_gflops:.0f} GFLOP/s in f32, {peak.memory_gbs:.0f} GB/s")
        for name, peak in (("one core", probe.one_core), ("all cores", probe.all_cores))
    ]
    cores = HostCheck("cores", f"{len(host.cores)} in use, of {host.logical_cpus} logical CPUs")
    return [HostCheck("host", host.name), HostCheck("machine", host.machine), cores, *peaks]


def _noise(host: Host, probe: Probe) -> list[HostCheck]:
    noise = max(probe.one_core.noise, probe.all_cores.noise)
    cpus = siblings(host.cores[-1])
    shares_core = len(cpus) > 1
    threads = (
        f"CPUs {','.join(map(str, cpus))} are one physical core" if shares_core else "off, or not exposed"
    )
    swapped = psutil.swap_memory().used
    rows = [  # each check's name, what it found, and whether that is bad
        ("repeats", f"the probe varies by {noise:.1%}", noise > MAX_NOISE),
        ("governor", probe.governor or "not exposed", probe.governor not in (None, "performance")),
        ("turbo", {None: "not exposed", True: "on", False: "off"}[probe.turbo], bool(probe.turbo)),
        ("hyper-threads", threads, shares_core),
        ("steal time", f"{probe.steal:.1%}", probe.steal > MAX_STEAL),
        ("load", f"{probe.load:.2f} over the last minute", probe.load > 0.5 * len(host.cores)),
        ("swap", f"{swapped / 1e9:.1f} GB in use", swapped > 1e8),
    ]
    return [HostCheck(name, found, FIXES[name] if is_bad else "") for name, found, is_bad in rows]


def _busy_processes() -> HostCheck:
    def seconds() -> dict[tuple[int, str], float]:
        others = (one for one in psutil.process_iter(["name", "cpu_times"]) if one.pid != os.getpid())
        return {
            (one.pid, one.info["name"]): sum(one.info["cpu_times"][:2])
            for one in others
            if one.info["cpu_times"]
        }

    before = seconds()
    time.sleep(WATCH_SECONDS)
    shares = {key: (used - before.get(key, used)) / WATCH_SECONDS for key, used in seconds().items()}
    busy = [
        f"{name} ({pid}) {shares[pid, name]:.0%}"
        for pid, name in sorted(shares, key=lambda key: -shares[key])[:5]
        if shares[pid, name] > MAX_BUSY
    ]
    fix = "stop them, or keep them off the worker's cores with taskset" if busy else ""
    return HostCheck("other processes", ", ".join(busy) or "idle", fix)


def _folders() -> Iterator[HostCheck]:
    for name, folder in (("cache", cache_folder()), ("state", state_folder())):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        free = psutil.disk_usage(str(nearest)).free
        is_fine = os.access(nearest, os.W_OK) and free > 1e9
        fix = f"set OPSWEEP_{name.upper()} to a writable local folder with 1 GB free"
        yield HostCheck(f"{name} folder", f"{folder}, {free / 1e9:.0f} GB free", "" if is_fine else fix)


def _implementations(host: Host) -> Iterator[HostCheck]:
    for name in BUILT_IN_IMPLEMENTATIONS:
        with Runner(RunnerSpec(Launch(name, name), 1, host.cores)) as runner:
            try:
                runner.start()
                yield HostCheck(name, runner.versions[name])
            except InputError as error:
                yield HostCheck(name, "not available", str(error).partition(": ")[2])
