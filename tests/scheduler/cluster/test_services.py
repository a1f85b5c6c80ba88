"""Processes that must last, and processes that must not."""

import psutil
import pytest
from support import commit, free_port, is_gone, processes, wait_for, write

pytestmark = pytest.mark.cluster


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
