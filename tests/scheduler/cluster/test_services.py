"""Processes that must last, and processes that must not."""

import os
import socket
import stat

import psutil
import pytest
from distributed import LocalCluster
from support import commit, free_port, is_gone, paced_batch, processes, wait_for, write

from opsweep.scheduler.cluster import connection, security

pytestmark = pytest.mark.cluster
NOBODY = 65534


def test_a_build_ends_with_the_process_that_began_it(tmp_path):
    commit(tmp_path / "repo", a_txt="")
    write(tmp_path / "b.yaml", f"source: {{repo: repo, build: 'sleep 100 & echo $! > {tmp_path}/pid; wait'}}")
    with processes(tmp_path) as start:
        coordinator = start("list", "b.yaml", env={"OPSWEEP_CACHE": str(tmp_path / "cache")})
        pid = wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        build = psutil.Process(int(pid))
        coordinator.kill()
        wait_for(lambda: is_gone(build), 10)


def test_a_worker_outlasts_its_schedulers_file(tmp_path):
    with processes(tmp_path) as start:
        first = start("scheduler", "--port", free_port(), "--scheduler-file", "s.json")
        wait_for(lambda: "Scheduler at" in first.output)
        worker = start("worker", "s.json")
        wait_for(lambda: "Joined" in worker.output)
        first.terminate()
        wait_for(lambda: "No such file" in worker.output)
        start("scheduler", "--port", free_port(), "--scheduler-file", "s.json")
        wait_for(lambda: worker.output.count("Joined") == 2, 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tls://127.0.0.1:1 --insecure", "--insecure does without TLS"),
        ("127.0.0.1:abc", "is not an address"),
        ("http://127.0.0.1:1", "is not an address"),
        ("127.0.0.1:1 --tls damaged", "are damaged"),
    ],
)
def test_a_worker_that_could_never_join_says_so(cli, arguments, message):
    for name in ("ca.pem", "member.pem", "member.key"):
        write(f"damaged/{name}", "x")
    answer = cli("worker", *arguments.split())
    assert answer.code == 2
    assert message in answer.err


def test_on_loopback_only_the_owner_gets_in_and_has_nothing_to_set_up(cli, tmp_path, monkeypatch):
    """Another user is anyone with another home, as only the owner can read the certificates."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "owner"))
    batch, port = paced_batch(tmp_path, [20], "mode: check"), free_port()
    with processes(tmp_path) as start:
        scheduler = start("scheduler", "--port", port)
        worker = start("worker", f"tcp://127.0.0.1:{port}")
        stranger = start("worker", f"127.0.0.1:{port}", env={"XDG_CONFIG_HOME": str(tmp_path / "other")})
        wait_for(lambda: "Joined" in worker.output)
        assert cli("run", batch, "--scheduler", f"tcp://127.0.0.1:{port}").code == 0

        ports = [
            one.laddr.port
            for own in (scheduler, worker)
            for one in own.net_connections()
            if one.status == "LISTEN"
        ]
        assert len(ports) == 4  # each also has Dask's health check
        assert not any(security.lacks_tls(f"127.0.0.1:{one}", 30) for one in ports)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other"))
        answer = cli("run", batch, "--scheduler", f"127.0.0.1:{port}")
        assert (answer.code, "other certificates" in answer.err) == (4, True), answer.err
        wait_for(lambda: "other certificates" in stranger.output)
        assert "Joined" not in stranger.output
    folder = tmp_path / "owner/opsweep/loopback"
    assert [stat.S_IMODE(one.stat().st_mode) for one in (folder, folder / "member.key")] == [0o700, 0o600]


def test_a_scheduler_without_tls_gets_no_worker_unasked_and_no_sweep_of_another_user(
    cli, tmp_path, monkeypatch
):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, protocol="tcp", **loopback) as plain, processes(tmp_path) as start:
        address = plain.scheduler_address
        assert security.lacks_tls(address, 30)
        careful, willing = start("worker", address), start("worker", address, "--insecure")
        wait_for(lambda: "--insecure allows that" in careful.output and "Joined" in willing.output)
        assert len(plain.scheduler.workers) == 1
        batch = paced_batch(tmp_path, [20], "mode: check")
        assert cli("run", batch, "--scheduler", address.removeprefix("tcp://")).code == 0
        monkeypatch.setattr(connection, "is_own_port", lambda _: False)
        assert "is another user's" in cli("run", batch, "--scheduler", address).err


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user for a moment")
def test_a_port_is_its_listeners():
    os.seteuid(NOBODY)
    try:
        theirs = socket.create_server(("127.0.0.1", 0))
    finally:
        os.seteuid(0)
    with theirs, socket.create_server(("127.0.0.1", 0)) as ours:
        ports = [one.getsockname()[1] for one in (theirs, ours)]
        assert [security.is_own_port(f"127.0.0.1:{port}") for port in ports] == [False, True]
