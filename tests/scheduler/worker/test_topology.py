"""The /sys and /proc trees here are made up, in the layouts of real servers. None is a recording."""

import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from support import paced_batch, write

from opsweep.scheduler.worker import topology
from opsweep.scheduler.worker.cores import hold, parse_cores, pinned, usable_cores
from opsweep.scheduler.worker.host import describe_host, fewer_cores_notice


@pytest.fixture
def server(tmp_path, monkeypatch):
    """`cores` has each physical core's CPUs. `node` and `capacity` are functions of its first."""
    root = tmp_path / "root"
    monkeypatch.setattr(topology, "ROOT", root)

    def make(cores, node=lambda cpu: 0, capacity=lambda cpu: 1024, files=(), allowed=None):
        for cpus in cores:
            is_range = len(cpus) > 1 and cpus[1] == cpus[0] + 1
            text = f"{cpus[0]}-{cpus[-1]}" if is_range else ",".join(map(str, cpus))
            for cpu in cpus:
                folder = root / f"sys/devices/system/cpu/cpu{cpu}"
                write(folder / "topology/thread_siblings_list", f"{text}\n")
                write(folder / "cpu_capacity", f"{capacity(cpus[0])}\n")
                (folder / f"node{node(cpus[0])}").mkdir(exist_ok=True)
        for name, text in dict(files).items():
            write(root / name, f"{text}\n")
        every = {cpu for cpus in cores for cpu in cpus}
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed or every))

    return make


def smt(count):
    return [(core, core + count) for core in range(count)]


def single(cpus):
    return [(cpu,) for cpu in cpus]


HYBRID = [(cpu, cpu + 1) for cpu in range(0, 16, 2)] + single(range(16, 32))
E_CORES = {"sys/devices/cpu_atom/cpus": "16-31"}


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({"cores": smt(32)}, range(32)),
        ({"cores": smt(32), "allowed": [2, 34, 35]}, [2, 35]),
        ({"cores": HYBRID, "files": E_CORES}, range(0, 16, 2)),
        ({"cores": HYBRID, "files": E_CORES, "allowed": range(20, 24)}, range(20, 24)),
        ({"cores": single(range(6)), "capacity": [1024, 997, 718, 731, 997, 446].__getitem__}, [0, 1, 4]),
        ({"cores": smt(8), "node": lambda cpu: cpu % 2}, [0, 2, 4, 6, 1, 3, 5, 7]),
        ({"cores": smt(8), "node": lambda cpu: cpu // 4, "allowed": range(1, 5)}, [4, 1, 2, 3]),
        ({"cores": [], "allowed": [3, 1]}, [1, 3]),
    ],
    ids=["SMT", "taskset", "hybrid", "only E-cores", "big.LITTLE", "alternate sockets", "uneven", "no sysfs"],
)
def test_one_thread_of_each_fastest_core_by_node(server, tree, expected):
    server(**tree)
    assert usable_cores() == tuple(expected)


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("group", "files", "count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "600000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/1f\n3:cpuset:/\n0::/", v1("cpu,cpuacct", 100000), 2),
        ("1:cpu:/job", v1("cpu", -1) | v1("cpu/job", 200000), 4),
    ],
)
def test_the_quota_limits_the_cores_and_names_the_machine(server, group, files, count):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    server(smt(8), files=files | {"proc/self/cgroup": group})
    assert describe_host().cores == tuple(range(8 - count, 8))
    assert describe_host().machine.endswith(f"-{count}c")


def test_memory_comes_from_the_nodes_that_are_timed_on(server):
    server(smt(8), node=lambda cpu: cpu % 2)
    policies = [topology.memory_policy(pinned(usable_cores(), threads, True)) for threads in (1, 4, 5)]
    assert policies == [(topology.MPOL_PREFERRED, {1})] * 2 + [(topology.MPOL_INTERLEAVE, {0, 1})]


def test_a_worker_may_be_given_any_allowed_cpus(server):
    server(HYBRID, files=E_CORES)
    assert parse_cores("1,30-31") == (1, 30, 31)


def test_siblings_are_never_timed_on_at_once(server):
    server(smt(4))

    def time_on(cpu):
        with hold([cpu], exclusive=True):
            pass

    sibling, other = (threading.Thread(target=time_on, args=[cpu]) for cpu in (5, 6))
    with hold([1], exclusive=True):
        sibling.start()
        other.start()
        other.join(30)
        sibling.join(0.2)
        assert (sibling.is_alive(), other.is_alive()) == (True, False)
    sibling.join(30)
    assert not sibling.is_alive()


def test_a_real_runner_has_the_memory_policy_and_the_caches_of_its_core(cli, tmp_path):
    pace = (
        "import pathlib, sys\nif 'boot' in sys.argv[0]:\n    from opsweep.kernels import tuning\n"
        "    maps = pathlib.Path('/proc/self/numa_maps')\n"
        "    policy = maps.read_text().split()[1] if maps.exists() else ''\n"
        f"    pathlib.Path('{tmp_path}/seen').write_text(f'{{tuning._CPU.name}} {{policy}}')"
    )
    assert cli("run", paced_batch(tmp_path / "batch", [16], "mode: perf\nrounds: 1", pace)).code == 0
    core = usable_cores()[-1]
    policy = f"prefer:{topology.numa_node(core)}" if Path("/proc/self/numa_maps").exists() else ""
    assert (tmp_path / "seen").read_text() == f"cpu{core} {policy}"


def test_the_notice_of_fewer_cores(server):
    server(single(range(8)))
    before = describe_host()
    assert fewer_cores_notice(before, {before.machine: 8}, {}) == ""
    server(smt(4))
    host = describe_host()
    assert f"rename-machine {before.machine} {host.machine}`" in fewer_cores_notice(
        host, {before.machine: 8}, {}
    )
    assert f"rename-machine zen5 {host.machine}`" in fewer_cores_notice(
        host, {"zen5": 8}, {before.machine: "zen5"}
    )
    named = replace(host, machine="zen5")
    assert "`threads: all` now means 4" in fewer_cores_notice(named, {"zen5": 8}, {})
    for known in ({}, {"zen5": 4}, {before.machine: 8, host.machine: 4}):
        assert fewer_cores_notice(host, known, {}) == fewer_cores_notice(named, known, {}) == ""


@pytest.mark.skipif(len(usable_cores()) < 2, reason="needs two cores")
def test_a_sweep_says_once_that_its_machine_has_changed(cli, tmp_path, monkeypatch):
    from opsweep.records import Peaks

    monkeypatch.setattr("opsweep.scheduler.worker.host.measure_peaks", lambda _: Peaks(1, 1, 1, 1, 0))
    monkeypatch.setattr(topology, "ROOT", root := tmp_path / "root")
    batch = paced_batch(tmp_path / "batch", [16], "mode: check\nthreads: all")
    assert "logical CPUs" not in cli("run", batch).err
    write(root / "proc/self/cgroup", "0::/")
    write(root / "sys/fs/cgroup/cpu.max", "100000 100000")
    step = cli("run", batch).err.partition("run `opsweep ")[2].partition("`")[0]
    assert "logical CPUs" not in cli("run", batch).err
    assert cli(*step.split(), "--yes").code == 0
    assert cli("sql", "SELECT name FROM machine", "--format", "json").rows == [
        {"name": describe_host().machine}
    ]
