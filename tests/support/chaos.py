"""Kill, freeze and restart every part of a lab at random, while three sweeps and the upkeep commands run.

python tests/support/chaos.py FIRST_SEED COUNT [--jobs N]

A seed fixes the faults and their times, though not how far each process has got by then. One seed in four
uses SQLite, and the others PostgreSQL. A seed that fails keeps its folder, with each process's output.

Every part is a real process that runs the real command line. To save CPU time they are forked from one that
has imported opsweep, and a host's probe, which takes seconds of all its cores, is made up.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil

sys.path[0] = str(Path(__file__).parents[1])

# ruff: noqa: E402
from opsweep.cli import main
from opsweep.records import Peaks, Probe
from opsweep.scheduler.worker import tasks
from support import ROOT, Postgres, free_port, paced_batch

FAULTS = 14
WRONG = {23, 37, 52}
CLUSTER = "machines: [alpha]\nwait: 20"
# Sizes, settings and the seconds that a case sleeps. The first two share some series.
BATCHES = {
    "first": (range(20, 50), f"mode: check\n{CLUSTER}", 0.1),
    "second": (range(44, 56), f"rounds: 1\n{CLUSTER}", 0.1),
    "local": (range(20, 56), "mode: check\nwait: 20", 0.1),
}
LIMIT_SECONDS = 240
PRELOADED = """opsweep.cli.app opsweep.api.sweeping opsweep.api.questions opsweep.scheduler.cluster.services
    opsweep.storage.upkeep opsweep.storage.exchange.transfer opsweep.kernels.drivers.reorder.reference psycopg
    sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite alembic.command distributed.http.health"""
FORK = multiprocessing.get_context("fork")


def _opsweep(words, stem):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{stem}.{suffix}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ["OPSWEEP_LOCKS"] += "-a2" * stem.startswith("a2")  # as on another host
    sys.argv = ["opsweep", *map(str, words)]
    main()


class Part:
    """Runs the commands that a generator yields, in turn, and sends it each one's exit code and output."""

    def __init__(self, name, commands):
        self.name, self.commands = name, commands
        self.process, self.count, self.is_done = None, 0, False

    def advance(self):
        if self.is_done or (self.process and self.process.is_alive()):
            return
        ending = self.process and (self.process.exitcode, Path(f"{self.name}-{self.count}.out").read_text())
        try:
            words = self.commands.send(ending)
        except StopIteration:
            self.is_done = True
            return
        self.count += 1
        Path(f"{self.name}-{self.count}.out").touch()
        self.process = FORK.Process(target=_opsweep, args=(words, f"{self.name}-{self.count}"))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until the fork has dropped our handler
        self.process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        note(self.name, self.count, *words, f"(after {ending and ending[0]})")

    def processes(self):
        return [psutil.Process(self.process.pid)] if self.process and self.process.is_alive() else []


def note(*words):
    with Path("events").open("a") as file:
        print(f"{time.monotonic():.2f}", *words, file=file)


def for_ever(*words):
    while True:
        yield words


def to_the_end(name, options, *, is_begun=False):
    """What a user does until a batch has been swept whole."""
    if not is_begun:
        yield "run", f"{name}/{name}.yaml", *options
    while True:
        yield "db", "flush"
        code, output = yield "runs", "--format", "json"
        if code not in (0, 2):  # 2: nothing has been stored yet
            continue
        runs = [run for run in json.loads(output or "[]") if run["batch"] == name]
        if not runs:
            yield "run", f"{name}/{name}.yaml", *options
        elif not (left := [run["run"] for run in runs if run["state"] != "finished"]):
            return
        else:
            yield "run", "--resume", left[0], *options


def upkeep(rng):
    name = "alpha"
    for number in range(10):
        renamed = f"alpha{number}"
        words = rng.choice(
            [
                ["flush"],
                ["migrate"],
                ["reanalyse"],
                ["backup", f"backup{number}.db"],
                ["copy", "copy.db"],
                ["prune", "--before", "2100-01-01", "--yes"],
                ["rename-machine", name, renamed, "--yes"],
            ]
        )
        code, _ = yield "db", *words
        name = renamed if renamed in words and code == 0 else name


class Lab:
    def __init__(self, seed, server):
        self.rng, self.server, port = random.Random(seed), server, free_port()
        address = f"127.0.0.1:{port}"
        self.options = {name: () if name == "local" else ("--scheduler", address) for name in BATCHES}
        self.services = [Part("scheduler", for_ever("scheduler", "--port", port, "--worker-ttl", 4))] + [
            Part(name, for_ever("worker", address, "--name", name, "--machine", "alpha"))
            for name in ("a1", "a2")
        ]
        self.sweeps = [Part(name, to_the_end(name, self.options[name])) for name in BATCHES]
        self.upkeep = Part("upkeep", upkeep(random.Random(seed)))
        self.repairs = {}  # for each part that is frozen or down, when and how that ends
        self.has_killed_runner, self.deadline = False, time.monotonic() + LIMIT_SECONDS

    @property
    def parts(self):
        return [*self.services, *self.sweeps, self.upkeep]

    def run_until(self, is_over):
        while not is_over():
            assert time.monotonic() < self.deadline, "the sweeps do not end"
            for name, (moment, repair) in list(self.repairs.items()):
                if time.monotonic() > moment:
                    del self.repairs[name]
                    note("repair", name)
                    repair()
            # A user does not ask twenty times a second whether the database is back.
            for part in self.services + self.sweeps * ("database" not in self.repairs):
                if part.name not in self.repairs:
                    part.advance()
            time.sleep(0.05)

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() > end)

    def strike(self, name, action, seconds):
        if name in self.repairs or (name == "database" and not self.server):
            return
        note(action, name, f"for {seconds:.1f} s")
        if name == "runner":
            hosts = [one for part in self.parts for one in part.processes()]
            runners = [child for one in hosts for child in one.children()]
            self.has_killed_runner |= bool(runners)
            send(runners[:1], signal.SIGKILL)
            return
        if name == "database" and action != "freeze":
            self.server.stop()
            repair = self.server.start
        elif name == "database":
            self.server.freeze()
            repair = self.server.thaw
        else:
            victims = next(part for part in self.parts if part.name == name).processes()
            send(victims, {"kill": signal.SIGKILL, "end": signal.SIGTERM, "freeze": signal.SIGSTOP}[action])
            repair = partial(send, victims, signal.SIGCONT)
        self.repairs[name] = time.monotonic() + seconds, repair

    def play(self):
        rng, names = self.rng, [part.name for part in self.parts] + ["runner", "database", "database"]
        if rng.random() < 0.25:
            self.strike("database", "kill", rng.uniform(1, 5))
        for part in self.parts:
            part.advance()
        for _ in range(FAULTS):
            self.pause(rng.uniform(0.1, 1.2))
            if "upkeep" not in self.repairs:
                self.upkeep.advance()
            self.strike(rng.choice(names), rng.choice(["kill", "end", "freeze"]), rng.choice([0.2, 1, 2, 6]))
        self.run_until(lambda: not self.repairs and not self.upkeep.processes())
        self.run_until(lambda: all(part.is_done for part in self.sweeps))
        # One look in peace: a run that began during an outage may have been stored only just now.
        self.sweeps = [
            Part(f"{name}-last", to_the_end(name, self.options[name], is_begun=True)) for name in BATCHES
        ]
        self.run_until(lambda: all(part.is_done for part in self.sweeps))

    def close(self):
        for part in self.parts:
            if part.process:
                part.process.kill()
                part.process.join()
        if "database" in self.repairs:
            self.repairs["database"][1]()


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def ask(*words):
    process = FORK.Process(
        target=_opsweep, args=([*words, "--format", "json"], stem := f"check-{time.time_ns()}")
    )
    process.start()
    process.join()
    assert process.exitcode == 0, Path(f"{stem}.err").read_text()
    return json.loads(Path(f"{stem}.out").read_text())


def check(has_killed_runner):
    for log in [*Path().glob("*.err"), *Path().glob("*.out")]:
        assert "Traceback" not in log.read_text(), f"{log}:\n{log.read_text()}"
    runs = ask("runs")
    assert {run["batch"] for run in runs} == set(BATCHES)
    for run in runs:
        sizes, results = BATCHES[run["batch"]][0], ask("results", run["run"], "--limit", 1000)
        assert (run["state"], run["results"], run["unanswered"]) == ("finished", len(sizes), 0), run
        assert Counter(row["problem"] for row in results) == Counter(f"--reorder {size}" for size in sizes)
        for row in results:
            expected = "failed" if int(row["problem"].split()[-1]) in WRONG else "passed"
            was_killed = has_killed_runner and row["status"] == "crashed" and "SIGKILL" in row["reason"]
            assert row["status"] == expected or was_killed, row
    assert not [*Path("state").glob("spool/*/*.json"), *Path("state").glob("damaged*")]
    assert not [row for row in ask("findings") if row["kind"] == "missing"]


def try_seed(seed, server):
    folder, began, spent = Path(tempfile.mkdtemp(prefix=f"chaos{seed}-")), time.monotonic(), cpu_seconds()
    os.chdir(folder)
    server = server if seed % 4 != 3 else None
    os.environ["OPSWEEP_DB"] = server.create(f"seed{seed}") if server else str(folder / "opsweep.db")
    for name in ("OPSWEEP_STATE", "OPSWEEP_LOCKS", "XDG_CONFIG_HOME"):
        os.environ[name] = str(folder / name.split("_")[1].lower())
    for name, (sizes, settings, seconds) in BATCHES.items():
        batch = paced_batch(folder / name, sizes, settings, f"PREPARE_SECONDS = {seconds}\nWRONG = {WRONG}")
        batch.rename(batch.with_stem(name))
    lab = Lab(seed, server)
    try:
        try:
            lab.play()
        finally:
            lab.close()
        check(lab.has_killed_runner)
    except Exception:
        print(f"seed {seed} FAILED; see {folder}\n{traceback.format_exc()}", flush=True)
        return False
    os.chdir(ROOT)
    shutil.rmtree(folder)
    print(
        f"seed {seed} passed: {time.monotonic() - began:.0f} s, {cpu_seconds() - spent:.0f} s of CPU",
        flush=True,
    )
    return True


def cpu_seconds():
    return sum(os.times()[:4])


def try_seeds(seeds):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with ExitStack() as stack:
        server = (
            stack.enter_context(Postgres(Postgres.programs()))
            if any(seed % 4 != 3 for seed in seeds)
            else None
        )
        sys.exit(not all([try_seed(seed, server) for seed in seeds]))  # noqa: C419 - all must run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="seeds to run side by side")
    arguments = parser.parse_args()
    for name in ("OPSWEEP_NOTIFY", "OPSWEEP_TLS", "OPSWEEP_MACHINE", "OPSWEEP_HOST"):
        os.environ.pop(name, None)
    for module in PRELOADED.split():
        import_module(module)
    made_up = Peaks(1.0, 1.0, 1.0, 1.0, 0.0)
    tasks.probe_host = lambda _: Probe(made_up, made_up, None, None, 0.0, 0.0)
    gc.freeze()  # so that forks share these pages
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    lanes = [
        FORK.Process(target=try_seeds, args=[seeds[lane :: arguments.jobs]]) for lane in range(arguments.jobs)
    ]
    for lane in lanes:
        lane.start()
    for lane in lanes:
        lane.join()
    sys.exit(any(lane.exitcode for lane in lanes))
