"""What Linux says of a host's CPUs: SMT siblings, kinds of core, NUMA nodes, and the control group's quota.

A *CPU* is one hardware thread, by Linux's number. Runners import this, so it needs only the standard library.
"""

import ctypes
import math
import os
import platform
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

ROOT = Path("/")
# Cores of one kind differ by a few percent in capacity, as some are rated for a higher clock.
SAME_KIND = 0.9
SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}  # the C library has no wrapper for this system call
MPOL_PREFERRED, MPOL_INTERLEAVE = 1, 3


def system_setting(name: str) -> str | None:
    return _read(f"sys/devices/system/cpu/{name}")


def _read(path: str | Path) -> str | None:
    try:
        return (ROOT / path).read_text().strip()
    except OSError:
        return None  # a virtual machine has few of these files


def _cpu_list(text: str | None) -> list[int]:
    ranges = (part.split("-") for part in (text or "").split(",") if part)
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def siblings(cpu: int) -> list[int]:
    """All hardware threads of this one's physical core, in order."""
    return _cpu_list(system_setting(f"cpu{cpu}/topology/thread_siblings_list")) or [cpu]


def numa_node(cpu: int) -> int:
    links = ROOT.glob(f"sys/devices/system/cpu/cpu{cpu}/node[0-9]*")
    return next((int(link.name.removeprefix("node")) for link in links), 0)


def choose_cores(allowed: Collection[int]) -> tuple[int, ...]:
    """One CPU of each physical core of the fastest kind, and no more than the quota can keep busy.

    They are grouped by NUMA node, the largest group last, so that the last N span as few nodes as can be.
    """
    one_each = {siblings(cpu)[0]: cpu for cpu in sorted(_fastest(allowed), reverse=True)}.values()
    nodes = {cpu: numa_node(cpu) for cpu in one_each}
    sizes = Counter(nodes.values())
    ordered = sorted(nodes, key=lambda cpu: (sizes[nodes[cpu]], nodes[cpu], cpu))
    return tuple(ordered[-max(1, math.floor(min([len(ordered), *_quotas()]))) :])


def _fastest(cpus: Collection[int]) -> list[int]:
    """Intel's E-cores have a performance monitoring unit of their own. Arm's cores state their capacity."""
    cpus = set(cpus).difference(_cpu_list(_read("sys/devices/cpu_atom/cpus"))) or cpus
    capacities = {cpu: int(system_setting(f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus}
    least = SAME_KIND * max(capacities.values())
    return [cpu for cpu, capacity in capacities.items() if capacity >= least]


def _quotas() -> Iterator[float]:
    """In CPUs, of this process's control group and of those above it.

    A container's own group is mounted as the root, whatever path /proc gives for it.
    """
    for line in (_read("proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for above in (Path(group), *Path(group).parents):
            folder = Path("sys/fs/cgroup", controllers, above.relative_to("/"))
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # v1 or v2
            quota, _, period = " ".join(_read(folder / name) or "" for name in files).partition(" ")
            if quota.isdecimal():  # else it is "max" or -1
                yield int(quota) / int(period)


def memory_policy(cpus: Collection[int]) -> tuple[int, set[int]]:
    """On several nodes, first touch would put every tensor on that of the one thread that fills them."""
    nodes = set(map(numa_node, cpus))
    return MPOL_PREFERRED if len(nodes) == 1 else MPOL_INTERLEAVE, nodes


def keep_memory_local() -> None:
    """Take memory from the nodes of this thread's CPUs. Threads that it starts later do the same.

    A policy also stops Linux's NUMA balancing, which would unmap and move pages during a timing.
    """
    first_mapping = (_read("proc/self/numa_maps") or "").split(maxsplit=2)
    if first_mapping[1:2] != ["default"] or platform.machine() not in SET_MEMPOLICY:
        return  # Linux is built without NUMA, or the user has chosen a policy with numactl
    mode, nodes = memory_policy(os.sched_getaffinity(0))
    words = max(nodes) // 64 + 1
    mask = sum(1 << node for node in nodes).to_bytes(8 * words, "little")
    call, bits = ctypes.c_long(SET_MEMPOLICY[platform.machine()]), ctypes.c_ulong(64 * words + 1)
    # A container may forbid the call. First touch then still keeps the memory of one node's runner local.
    ctypes.CDLL(None).syscall(call, ctypes.c_long(mode), mask, bits)
