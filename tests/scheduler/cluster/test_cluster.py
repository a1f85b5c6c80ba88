"""Real schedulers and workers, as processes on loopback."""

import os
import re
import shutil
import socket
import ssl
import stat
import warnings
from collections import Counter
from contextlib import suppress

import dask.config
import pytest
from support import (
    PACED_PLUGIN,
    ROOT,
    Postgres,
    commit,
    free_port,
    is_gone,
    is_listening,
    paced_batch,
    processes,
    wait_for,
    write,
)

import opsweep
from opsweep.errors import InputError, Unavailable
from opsweep.scheduler.worker.cores import usable_cores

pytestmark = pytest.mark.cluster

SIZES = range(20, 50)


class Lab:
    """A scheduler over TLS, two hosts of one class and one of another. Each host has its own folders."""

    def __init__(self, folder, start):
        self.folder, self.start, self.port = folder, start, free_port()
        self.tls = ["--tls", folder / "tls"]
        assert start("certs", folder / "tls").wait(60) == 0
        self.address = f"tls://127.0.0.1:{self.port}"
        self.start_scheduler()
        self.workers = {
            name: self.worker(name, machine)
            for name, machine in (("a1", "alpha"), ("a2", "alpha"), ("b1", "beta"))
        }
        self.wait_for_workers(1)

    def start_scheduler(self):
        self.scheduler = self.start("scheduler", "--port", self.port, *self.tls)
        wait_for(lambda: is_listening(self.port))

    def worker(self, name, machine, *more, env=None):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        own = {"OPSWEEP_LOCKS": str(home / "locks")} | (env or {})
        return self.start(
            "worker", self.address, "--name", name, "--machine", machine, *self.tls, *more, cwd=home, env=own
        )

    def wait_for_workers(self, joins):
        wait_for(lambda: all(worker.output.count("Joined") >= joins for worker in self.workers.values()))

    def sweep(self, *arguments):
        return self.start("run", *arguments, "--scheduler", self.address, *self.tls)

    def runners(self):
        return [
            child
            for worker in self.workers.values()
            if worker.poll() is None
            for child in worker.children(recursive=True)
        ]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with processes(folder) as start:
        yield Lab(folder, start)


def answers(db, run=None):
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(opsweep.results(run, db=db).itertuples())
    except (InputError, Unavailable):
        return []


def test_no_result_is_lost_or_stored_twice_whatever_is_killed(lab, postgres, tmp_path):
    batch = paced_batch(tmp_path, SIZES, "mode: check\nmachines: [alpha, beta]", "PREPARE_SECONDS = 0.1")
    with Postgres(postgres.bin) as server:
        db = server.create("lab")
        outputs, numbers = [], []

        def begun():
            outputs.append(sweep := lab.sweep(batch, "--db", db))
            numbers.append(int(wait_for(lambda: re.search(r"Run (\d+):", sweep.output))[1]))
            wait_for(lambda: answers(db, numbers[-1]))
            return sweep

        def assert_whole():
            rows = answers(db, numbers[-1])
            assert Counter((row.problem, row.machine, row.status) for row in rows) == Counter(
                (f"--reorder {size}", machine, "passed") for size in SIZES for machine in ("alpha", "beta")
            )
            assert opsweep.runs(db=db).set_index("run").state[numbers[-1]] == "finished"
            return {(row.problem, row.machine): row.host for row in rows}

        def resume():
            assert opsweep.runs(db=db).set_index("run").state[numbers[-1]] == "interrupted"
            assert len(answers(db, numbers[-1])) < 2 * len(SIZES)
            outputs.append(sweep := lab.sweep("--resume", numbers[-1], "--db", db))
            assert sweep.wait(120) == 0, sweep.output
            return assert_whole()

        # The coordinator.
        sweep = begun()
        runners = lab.runners()
        sweep.kill()
        sweep.wait()
        hosts = resume()
        assert set(hosts.values()) == {"a1", "a2", "b1"}
        wait_for(lambda: all(map(is_gone, runners)))

        # The scheduler. The workers come back by themselves, and each series stays on its host.
        sweep = begun()
        lab.scheduler.kill()
        assert sweep.wait(120) == 4, sweep.output
        lab.start_scheduler()
        lab.wait_for_workers(2)
        assert resume() == hosts

        # The database.
        sweep = begun()
        server.stop()
        wait_for(lambda: "Results wait in" in sweep.output)
        server.start()
        assert sweep.wait(120) == 0, sweep.output
        assert_whole()

        # A worker with peers, and the only worker of its class, which another replaces.
        sweep = begun()
        runners = lab.runners()
        for name in ("a2", "b1"):
            lab.workers.pop(name).kill()
        lab.workers["b2"] = lab.worker("b2", "beta", "--tags", "spare")
        assert sweep.wait(120) == 0, sweep.output
        assert "b2" in assert_whole().values()
        wait_for(lambda: all(map(is_gone, runners)) and not lab.runners())

        assert opsweep.findings(db=db).empty
        assert not any(server.PASSWORD in sweep.output or "Traceback" in sweep.output for sweep in outputs)


def test_results_outlast_a_sweep_that_ends_while_the_database_is_down(postgres, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("opsweep.scheduler.sweep.MIN_DATABASE_WAIT", 0)
    with Postgres(postgres.bin) as server:
        db = server.create("lab")
        # The one case kills the server, by the process id that the server wrote down.
        pid = (server.folder / "data/postmaster.pid").read_text().split()[0]
        stop = (
            "import os, sys, time\nif 'boot' in sys.argv[0]:\n    class Slow(dict):\n        def get(self, "
            f"*_):\n            os.kill({pid}, 3); time.sleep(1); return 1\n    SLOW = Slow()"
        )
        answer = cli("run", paced_batch(tmp_path, [20], "mode: check", stop), "--db", db)
        assert (answer.code, "results wait on disk" in answer.err) == (4, True)
        assert server.PASSWORD not in cli("runs", "--db", db).err
        server.start()
        assert cli("db", "flush", "--db", db).code == 0
        assert [
            (run["state"], run["passed"]) for run in cli("runs", "--db", db, "--format", "json").rows
        ] == [("finished", 1)]


def test_a_client_without_a_certificate_gets_nothing(lab):
    from distributed import Client

    with pytest.raises(OSError, match=r"TimedSeries out|reset by peer|closed"):
        Client(f"tcp://127.0.0.1:{lab.port}", timeout=1)
    context = ssl.create_default_context(cafile=lab.folder / "tls/ca.pem")
    context.check_hostname = False
    with (
        context.wrap_socket(socket.create_connection(("127.0.0.1", lab.port), 10)) as connection,
        suppress(ssl.SSLError, ConnectionError),
    ):
        assert connection.recv(100) == b""  # to a member, the scheduler would begin its handshake
    assert stat.S_IMODE((lab.folder / "tls/member.key").stat().st_mode) == 0o600
    assert lab.scheduler.listening() | lab.workers["a1"].listening() == {"127.0.0.1"}


def test_tls_is_the_default_and_beyond_loopback_needs_certificates(cli, tmp_path, monkeypatch):
    from opsweep.scheduler.cluster.security import choose_security

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert choose_security("127.0.0.1:8786", None, False).require_encryption
    for address in ("0.0.0.0", "lab.invalid:8786", "tcp://lab.invalid:8786"):
        with pytest.raises(InputError, match="--insecure"):
            choose_security(address, None, False)
    assert [cli("certs").code for _ in range(2)] == [0, 2]
    assert choose_security("0.0.0.0", None, False).require_encryption
    assert choose_security("127.0.0.1", None, False).tls_ca_file == str(tmp_path / "opsweep/tls/ca.pem")
    with dask.config.set({"distributed.comm.tls.ca-file": "theirs.pem"}):
        assert choose_security("tls://127.0.0.1", None, False).tls_ca_file == "theirs.pem"
        monkeypatch.setenv("OPSWEEP_TLS", str(tmp_path / "opsweep/tls"))
        assert choose_security("127.0.0.1", None, False).tls_ca_file == str(tmp_path / "opsweep/tls/ca.pem")


def test_an_absent_class_is_missing_and_another_opsweep_is_refused_by_name(lab, tmp_path, cli):
    other = shutil.copytree(
        ROOT / "opsweep", tmp_path / "other/opsweep", ignore=shutil.ignore_patterns("__pycache__")
    )
    write(other / "kernels/drivers/reorder/__init__.py", "# another version")
    stranger = lab.worker("stranger", "gamma", env={"PYTHONPATH": str(other.parent)})
    wait_for(lambda: "Joined" in stranger.output)
    batch = paced_batch(tmp_path, [20], "mode: check\nmachines: [alpha, gamma]\nwait: 1")
    answer = cli("run", batch, "--scheduler", lab.address, *lab.tls)
    stranger.terminate()
    assert answer.code == 4
    assert f"Worker stranger-{stranger.pid} is refused" in answer.err
    assert "no worker for gamma" in answer.out
    assert [(row["kind"], row["machine"]) for row in cli("findings", "--format", "json").rows] == [
        ("missing", "gamma")
    ]
    assert stranger.wait(30) == 0


def test_all_threads_of_a_new_class_are_known_only_once_its_worker_has_come(lab, tmp_path):
    batch = paced_batch(tmp_path, [20], "mode: check\nmachines: [alpha, late]\nthreads: all")
    sweep = lab.sweep(batch, "--db", tmp_path / "opsweep.db")
    wait_for(lambda: "for a worker of late" in sweep.output)
    late = lab.worker("late", "late")
    assert sweep.wait(120) == 0
    late.terminate()
    assert opsweep.results(db=tmp_path / "opsweep.db").threads.tolist() == [len(usable_cores())] * 2


def test_a_slower_replacement_host_gives_no_finding_and_hides_none(lab, tmp_path, cli):
    """The new host runs each revision slower, and the new revision also slows one case."""
    commit(tmp_path / "repo", paced_py=PACED_PLUGIN, pace_py="")
    batch = write(
        "b.yaml",
        (
            "source: {repo: repo}\nplugins: paced.py\nimpl: paced\nrounds: "
            "5\ntags: swap\ncases: [{driver: reorder, shapes: [20, 21]}]"
        ),
    )
    for name, pace in (("old", "1"), ("new", "1.3")):
        worker = lab.worker(
            name,
            "delta",
            "--tags",
            "swap",
            "--cores",
            min(os.sched_getaffinity(0)),
            env={"XDG_TEST_PACE": pace},
        )
        answer = cli("run", batch, "--scheduler", lab.address, *lab.tls)
        assert answer.code == 0
        worker.terminate()
        worker.wait(30)
        commit(tmp_path / "repo", pace_py="SLOW = {21: 2}")
    assert "Timing 2 cases beside the older code" in answer.err
    assert [(row["kind"], row["problem"]) for row in cli("findings", "--format", "json").rows] == [
        ("slower", "--reorder 21")
    ]


def test_any_dask_cluster_will_do_by_its_scheduler_file(cli, tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        scheduler_kwargs={"scheduler_file": "dask.json"},
        **loopback,
    ):
        assert cli("run", paced_batch(tmp_path, [20], "mode: check"), "--scheduler", "dask.json").code == 0
