"""What a worker can say about its computer, and about its copy of opsweep."""

import json
import os
import platform
import re
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

import opsweep

from ...errors import Unavailable
from ...records import Host, Peaks, Probe
from .code import digest_of
from .cores import hold, usable_cores
from .topology import system_setting

# A machine class is named for its widest vector extension only: other flags vary with Linux and hypervisors.
ISAS = {"amx_tile": "amx", "avx512f": "avx512", "avx2": "avx2", "sve": "sve", "asimd": "neon"}
PEAKS_SCRIPT = Path(__file__).with_name("peaks.py")


def source_digest(*parts: str) -> str:
    package = Path(opsweep.__file__).absolute().parent
    files = sorted(file for part in parts for file in package.glob(part))
    return digest_of(*(file.read_bytes() for file in files))


def build_id() -> str:
    """Equal on two hosts if they would run a case in the same way."""
    return f"{opsweep.__version__} ({source_digest('*.py', 'kernels/**/*.py', 'scheduler/**/*.py')[:10]})"


def describe_host() -> Host:
    """`opsweep worker` sets the variables read here. On another Dask cluster, its operator may."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    flags = facts.get("flags", facts.get("Features", "")).split()
    isa = next((name for flag, name in ISAS.items() if flag in flags), platform.machine())
    # A virtual machine may hide the model's name, so its numbers are part of it.
    numbers = [facts[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
    model = re.sub(
        r"\((R|TM)\)|\bCPU\b|@.*|\b\d+-Core\b|\bProcessor\b", "", facts.get("model name", platform.machine())
    )
    cpu, cores = " ".join([*model.split(), ".".join(numbers)]).strip(), usable_cores()
    return Host(
        name=os.environ.get("OPSWEEP_HOST") or socket.gethostname(),
        machine=os.environ.get("OPSWEEP_MACHINE") or _machine_name(cpu, isa, len(cores)),
        cpu=cpu,
        isa=isa,
        cores=cores,
        tags=tuple(filter(None, os.environ.get("OPSWEEP_TAGS", "").split(","))),
        logical_cpus=len(os.sched_getaffinity(0)),
    )


def _machine_name(cpu: str, isa: str, cores: int) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", f"{cpu} {isa} {cores}c".lower())


def fewer_cores_notice(host: Host, known_cores: Mapping[str, int], aliases: Mapping[str, str]) -> str:
    """For a machine whose history counted every logical CPU. Its next sweep's records end the notice."""
    now, before = len(host.cores), host.logical_cpus
    if now >= before:
        return ""
    change = (
        f"Host {host.name} uses {now} of its {before} logical CPUs: one for each physical core of the "
        f"fastest kind, within its CPU quota. So `threads: all` now means {now}, and begins new series."
    )
    if host.machine in known_cores:
        return change if known_cores[host.machine] == before else ""
    former = _machine_name(host.cpu, host.isa, before)
    former = aliases.get(former, former)
    if former not in known_cores or host.machine != _machine_name(host.cpu, host.isa, now):
        return ""
    rename = f"opsweep db rename-machine {former} {host.machine}"
    return f"{change} Its machine is now {host.machine}; to keep its other series' history, run `{rename}`."


def turbo() -> bool | None:
    if (off := system_setting("intel_pstate/no_turbo")) is not None:
        return off == "0"
    return None if (on := system_setting("cpufreq/boost")) is None else on == "1"


def measure_peaks(cores: Sequence[int]) -> Peaks:
    """In a process of its own. Raises Unavailable if that fails."""
    command = [sys.executable, "-P", str(PEAKS_SCRIPT), ",".join(map(str, cores))]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise Unavailable(f"the host's probe failed: {cause}")
    return Peaks(*json.loads(done.stdout))


def probe_host(host: Host) -> Probe:
    """The host's peaks, with the load before they were measured and the steal time while they were."""
    with hold(host.cores, exclusive=True):
        load, before = os.getloadavg()[0], psutil.cpu_times()
        peaks = {cores: measure_peaks(cores) for cores in {host.cores[-1:], host.cores}}
        after = psutil.cpu_times()
    steal = (after.steal - before.steal) / max(sum(after) - sum(before), 0.01)
    governor = system_setting(f"cpu{host.cores[-1]}/cpufreq/scaling_governor")
    return Probe(peaks[host.cores[-1:]], peaks[host.cores], governor, turbo(), load, steal)
