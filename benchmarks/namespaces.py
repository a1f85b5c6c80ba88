"""Lose each part of a cluster in turn, across three network namespaces that share no working folder.

Needs root.

    python benchmarks/namespaces.py

The head holds the scheduler, PostgreSQL, the coordinator and a worker of class alpha. The second host is an
alpha and the third a beta. On those two, an empty file system is mounted over the other hosts' folders. The
namespaces are connected only to each other.
"""

import os
import re
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import ExitStack

from common import ROOT, report, scratch

# isort: split
from support import Postgres, Process, paced_batch, wait_for

import opsweep

SIZES = range(20, 70)
HEAD = "10.77.0.1"  # exists only inside the namespaces
NAMES = [f"opsweep-{os.getpid()}-{index}" for index in range(3)]


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def make_hosts(stack):
    for name in NAMES:
        ip("netns", "add", name)
        stack.callback(ip, "netns", "delete", name)
        ip("-n", name, "link", "set", "lo", "up")
    ip("-n", NAMES[0], "link", "add", "lab", "up", "type", "bridge")
    ip("-n", NAMES[0], "address", "add", f"{HEAD}/24", "dev", "lab")
    for index, name in enumerate(NAMES[1:], 2):
        ip(
            "-n",
            NAMES[0],
            "link",
            "add",
            f"to{index}",
            "up",
            "master",
            "lab",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            name,
        )
        ip("-n", name, "address", "add", f"10.77.0.{index}/24", "dev", "eth0")
        ip("-n", name, "link", "set", "eth0", "up")


class Lab:
    """Runs inside the head's namespace."""

    def __init__(self, stack, folder, names):
        self.stack, self.folder, self.names = stack, folder, names
        self.postgres = stack.enter_context(Postgres(Postgres.programs()))
        self.db = self.postgres.create("lab")
        self.batch = paced_batch(
            folder / "work", SIZES, "mode: check\nmachines: [alpha, beta]", "PREPARE_SECONDS = 0.1"
        )
        os.environ |= {"OPSWEEP_TLS": str(folder / "tls"), "OPSWEEP_STATE": str(folder / "work/state")}
        self.start("certs").wait()
        self.start_scheduler()
        self.workers = [self.start_worker(index) for index in range(3)]

    def start(self, *arguments, **more):
        process = Process(*arguments, cwd=self.folder, **more)
        self.stack.callback(lambda: process.poll() is None and process.kill())
        return process

    def start_scheduler(self):
        self.scheduler = self.start("scheduler", "--host", HEAD, "--worker-ttl", 5)
        wait_for(lambda: "Scheduler at tls://" in self.scheduler.output)

    def start_worker(self, index):
        # `ip netns exec` gives it mounts of its own, so the empty disk is its alone.
        hide = f'mount -t tmpfs none {self.folder / "work"} && cd {self.folder / "work"} && exec "$@"'
        wrapper = ["ip", "netns", "exec", self.names[index], "sh", "-c", hide, "sh"]
        own = {name: str(self.folder / "work" / name) for name in ("OPSWEEP_CACHE", "OPSWEEP_LOCKS")}
        machine = ("alpha", "alpha", "beta")[index]
        worker = self.start(
            "worker",
            f"{HEAD}:8786",
            "--name",
            f"host{index + 1}",
            "--machine",
            machine,
            env=own,
            wrapper=wrapper,
        )
        wait_for(lambda: "Joined tls://" in worker.output)
        return worker

    def results(self):
        with warnings.catch_warnings(action="ignore"):
            return opsweep.results(self.run, db=self.db)

    def sweep(self, *arguments):
        sweep = self.start(
            "run", *(arguments or [self.batch]), "--scheduler", f"{HEAD}:8786", "--db", self.db
        )
        self.run = int(wait_for(lambda: re.search(r"Run (\d+):", sweep.output))[1])
        wait_for(lambda: len(self.results()) > 5)
        return sweep

    def finish(self, what, sweep=None):
        before = len(self.results())
        sweep = sweep or self.sweep("--resume", self.run)
        assert sweep.wait(300) == 0, sweep.output
        rows = self.results()
        wanted = Counter(
            (f"--reorder {size}", machine, "passed") for size in SIZES for machine in ("alpha", "beta")
        )
        assert before < len(rows)
        assert Counter(zip(rows.problem, rows.machine, rows.status, strict=True)) == wanted
        report(what, f"exactly one result for each case and class; by host {dict(Counter(rows.host))}")


def lose_each_part(lab):
    sweep = lab.sweep()
    sweep.kill()
    sweep.wait()
    lab.finish("coordinator killed")

    sweep = lab.sweep()
    lab.scheduler.kill()
    assert sweep.wait(120) == 4
    lab.start_scheduler()
    wait_for(lambda: all(worker.output.count("Joined") == 2 for worker in lab.workers))
    lab.finish("scheduler killed")

    sweep = lab.sweep()
    lab.postgres.stop()
    wait_for(lambda: "Results wait" in sweep.output)
    lab.postgres.start()
    lab.finish("database killed", sweep)

    sweep = lab.sweep()
    lab.workers[2].kill()
    lab.start_worker(2)
    lab.finish("worker killed and started again", sweep)

    sweep = lab.sweep()
    ip("link", "set", "to2", "down")
    lab.finish("host2 cut off", sweep)
    assert "Worker host2" in sweep.output


if __name__ == "__main__":
    with ExitStack() as stack:
        if sys.argv[1:]:
            lose_each_part(Lab(stack, stack.enter_context(scratch()), sys.argv[1:]))
        else:
            make_hosts(stack)
            inside = [
                "ip",
                "netns",
                "exec",
                NAMES[0],
                sys.executable,
                ROOT / "benchmarks/namespaces.py",
                *NAMES,
            ]
            sys.exit(subprocess.run(inside, check=False).returncode)
