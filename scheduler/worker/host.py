"""What a worker can say about its computer, and about its copy of opsweep."""

import os
import platform
import re
import socket
from collections.abc import Callable
from pathlib import Path

import psutil

import opsweep

from ...records import Host, Peaks, Probe
from .code import digest_of
from .cores import usable_cores

# A machine class is named for its widest vector extension only: other flags vary with Linux and hypervisors.
ISAS = {"amx_tile": "amx", "avx512f": "avx512", "avx2": "avx2", "sve": "sve", "asimd": "neon"}
CPU_FOLDER = Path("/sys/devices/system/cpu")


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
    machine = re.sub(r"[^a-z0-9.]+", "-", f"{cpu} {isa} {len(cores)}c".lower())
    return Host(
        name=os.environ.get("OPSWEEP_HOST") or socket.gethostname(),
        machine=os.environ.get("OPSWEEP_MACHINE") or machine,
        cpu=cpu,
        isa=isa,
        cores=cores,
        tags=tuple(filter(None, os.environ.get("OPSWEEP_TAGS", "").split(","))),
    )


def system_setting(name: str) -> str | None:
    try:
        return (CPU_FOLDER / name).read_text().strip()
    except OSError:
        return None  # a virtual machine has few of them


def turbo() -> bool | None:
    if (off := system_setting("intel_pstate/no_turbo")) is not None:
        return off == "0"
    return None if (on := system_setting("cpufreq/boost")) is None else on == "1"


def probe_with(host: Host, measure_peaks: Callable[[], dict[int, Peaks]]) -> Probe:
    """The host's peaks, with the load before they were measured and the steal time while they were."""
    load, before = os.getloadavg()[0], psutil.cpu_times()
    peaks, after = measure_peaks(), psutil.cpu_times()
    steal = (after.steal - before.steal) / max(sum(after) - sum(before), 0.01)
    governor = system_setting(f"cpu{host.cores[-1]}/cpufreq/scaling_governor")
    return Probe(peaks[1], peaks[len(host.cores)], governor, turbo(), load, steal)
