"""The manual's clusters, on a real Slurm and over real SSH. PBS has only a mock of its commands."""

import json
import os
import re
import shlex
import socket
import sys

import psutil
import pytest
from conftest import need
from support import ROOT, free_port, is_gone, is_listening, paced_batch, wait_for, write
from support.lab_site import Site, ssh_server
from support.manual import blocks

import opsweep
from opsweep.scheduler.cluster.connection import DASK_SETTINGS

pytestmark = pytest.mark.cluster

# Dask loads this into a worker, which then writes down what it was started with.
WITNESS = """
    import json, os, dask

    def dask_setup(worker):
        seen = {{name: dask.config.get(name) for name in {names}}}
        print("witness", json.dumps([seen, dict(os.environ)]), flush=True)
"""


def example(word):
    """The one block of the manual that has this word."""
    [text] = [text for _, text in blocks(ROOT / "docs/clusters.md") if word in text]
    return text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need(Site.is_possible(), "the right to make namespaces, which root has")
    with Site(tmp_path_factory.mktemp("site")) as site:
        certs = example("opsweep certs").splitlines()[0]
        assert site.opsweep(*shlex.split(certs, comments=True)[1:], cwd=site.folder).wait(60) == 0
        yield site


@pytest.fixture(scope="module")
def slurm(site):
    need(Site.has_slurm(), "Slurm: Debian's slurmctld, slurmd, slurm-client and munge")
    site.start_slurm()
    return site


def sweep(site, folder, settings, pace="", env=None):
    """The manual's `wait` is 2 h, so a sweep that waits in vain fails the test."""
    process = site.opsweep(
        "run", paced_batch(folder, [20], f"mode: check\n{settings}", pace), cwd=folder, env=env
    )
    code = process.wait(120)
    assert "Traceback" not in process.output
    return code, process.output


def statuses(folder):
    return opsweep.results(db=folder / "opsweep.db").status.tolist()


def test_the_manuals_lab_with_its_systemd_unit_and_cron_lines(site, tmp_path):
    def commands(word):
        lines = re.findall(r"(?m)(?:^|/bin/)opsweep (.*)", example(word).replace("/srv/lab", str(tmp_path)))
        return [shlex.split(line, comments=True) for line in lines]

    paced_batch(tmp_path, [20], "mode: check\nmachines: zen5")
    _, scheduler, worker, run = commands("opsweep certs")
    assert commands("ExecStart") == [worker]
    for service in (scheduler, worker):
        site.opsweep(*service, cwd=tmp_path)
    for command in (run, *commands("0 1 * * *")):
        process = site.opsweep(*command, cwd=tmp_path)
        assert process.wait(120) == 0, process.output
    assert opsweep.runs(db=tmp_path / "opsweep.db").passed.tolist() == [1, 1]


def test_the_manuals_slurm_sweep_begins_on_the_one_node_that_is_granted(slurm, tmp_path):
    witness = write(tmp_path / "witness.py", WITNESS.format(names=list(DASK_SETTINGS)))
    env = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(witness)]), "PGPASSWORD": "s3cret"}
    code, output = sweep(slurm, tmp_path, example("kind: slurm"), env=env)
    assert (code, statuses(tmp_path)) == (0, ["passed"]), output
    assert "PENDING" not in slurm.output_of("squeue", "--format=%T")
    wait_for(lambda: not slurm.output_of("squeue", "--noheader"))
    logs = "".join(log.read_text() for log in tmp_path.glob("slurm-*.out"))
    settings, environment = json.loads(re.findall(r"(?m)^witness (.*)", logs)[0])
    assert settings == DASK_SETTINGS
    assert "SLURM_JOB_ID" in environment
    assert "PGPASSWORD" not in environment


@pytest.mark.parametrize(
    ("option", "more", "message", "walltime"),
    [
        ("queue: nowhere", "", "sbatch rejected the job: invalid partition specified: nowhere", None),
        ("queue: short", "", "never start the job (PartitionTimeLimit)", "12:00:00"),
        ("python: /no/python", "budget: 2h", "/no/python: No such file or directory", "2:10:00"),
    ],
)
def test_a_job_that_cannot_run_is_bad_input_at_once(slurm, tmp_path, option, more, message, walltime):
    cluster = (
        f"{{kind: slurm, jobs: 2, options: {{cores: 1, memory: 1GB, job_name: {tmp_path.name}, {option}}}}}"
    )
    code, output = sweep(slurm, tmp_path, f"wait: 2h\ncluster: {cluster}\n{more}")
    assert (code, message in output) == (2, True), output
    jobs = slurm.output_of(
        "squeue", "--noheader", "--states=all", f"--name={tmp_path.name}", "--format=%l %T"
    )
    assert jobs.split()[::2] == ([walltime] * 2 if walltime else [])
    assert "PENDING" not in jobs


def test_a_sweep_whose_last_job_has_ended_does_not_wait_for_another(slurm, tmp_path):
    cancel = "import subprocess, sys, time\nif 'boot' in sys.argv[0]:\n    class Slow(dict):\n"
    cancel += (
        "        def get(self, *_):\n            subprocess.run(CANCEL); time.sleep(100)\n    SLOW = Slow()\n"
    )
    cancel += f"CANCEL = ['env', 'SLURM_CONF={slurm.env['SLURM_CONF']}', 'scancel', '--name=doomed']"
    cluster = "{kind: slurm, options: {cores: 1, memory: 1GB, job_name: doomed}}"
    code, output = sweep(slurm, tmp_path, f"wait: 2h\ncluster: {cluster}", cancel)
    assert (code, "has no worker; its cases are missing" in output) == (4, True), output


def test_the_manuals_ssh_sweep_goes_on_without_a_host_that_is_down(site, tmp_path):
    site.start_ssh()
    settings = example("kind: ssh").replace("/opt/opsweep/bin/python", sys.executable)
    code, output = sweep(site, tmp_path, f"wait: 2h\n{settings}")
    assert (code, statuses(tmp_path)) == (0, ["passed"]), output
    assert "cannot log in to lab2" in output
    assert "cannot log in to lab2" in opsweep.runs(db=tmp_path / "opsweep.db").message[0]


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """A server on this host's own loopback, with the `connect_options` that reach it."""
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    command = ssh_server(folder, "127.0.0.1", port)
    with psutil.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as server:
        try:
            wait_for(lambda: is_listening(port))
            yield server, f"port: {port}, client_keys: [{folder}/id_ed25519], known_hosts: null"
        finally:
            server.kill()


def on_loopback(cli, folder, cluster, options):
    options = f"{{{options}, scheduler_options: {{host: 127.0.0.1}}}}"
    batch = paced_batch(folder, [20], f"mode: check\nwait: 2h\ncluster: {{{cluster}, options: {options}}}")
    assert cli("certs", "tls").code == 0
    return cli("run", batch, "--tls", "tls")


def test_a_silent_host_holds_up_no_other_and_workers_end_with_the_sweep(cli, tmp_path, ssh, monkeypatch):
    server, connect = ssh
    monkeypatch.setattr("opsweep.scheduler.cluster.provisioning.SSH_GATHER_SECONDS", 0)
    with socket.create_server(("127.0.0.2", int(re.search(r"\d+", connect)[0]))):
        options = f"connect_options: {{{connect}, connect_timeout: 3600, login_timeout: 3600}}"
        answer = on_loopback(cli, tmp_path, "kind: ssh, hosts: [127.0.0.2, 127.0.0.1]", options)
    assert answer.code == 0, answer.err
    wait_for(lambda: all(map(is_gone, server.children(recursive=True))))


@pytest.mark.parametrize(
    ("host", "connect", "option", "code", "message"),
    [
        ("127.0.0.1", "", "remote_python: /no/python", 2, "/no/python.*No such file.*options.remote_python"),
        ("127.0.0.1", "", f"remote_python: {sys.executable} -I -S", 2, "No module named 'distributed'"),
        (
            "127.0.0.1",
            "",
            "worker_options: {security: {tls_ca_file: /no/a, tls_worker_cert: /no/b}}",
            2,
            "certificates",
        ),
        ("127.0.0.1", "", "remote_pyton: x", 2, "did you mean 'remote_python'"),
        ("127.0.0.1", ", prot: 22", "worker_options: {}", 2, "connect_options: .*prot"),
        ("127.0.0.2", "", "worker_options: {}", 4, "cannot log in to 127.0.0.2"),
    ],
    ids=["no python", "no dask", "no certificates", "option", "connect option", "down"],
)
def test_ssh_says_why_no_worker_starts(cli, tmp_path, ssh, host, connect, option, code, message):
    options = f"connect_options: {{{ssh[1]}{connect}}}, {option}"
    answer = on_loopback(cli, tmp_path, f"kind: ssh, hosts: {host}", options)
    assert answer.code == code, answer.err
    assert re.search(message, answer.err), answer.err


@pytest.mark.parametrize(
    ("qsub", "code", "message"),
    [
        ('cp "$1" job.sh\nsetsid sh job.sh >job.log 2>&1 &\necho $!', 0, "Run 1"),
        ("echo 'qsub: Unknown queue' >&2; exit 170", 2, "rejected the job: qsub: Unknown queue"),
        ("echo 'qsub: cannot connect to server head' >&2; exit 1", 4, "cannot reach the queue"),
        ("echo 'sh: python: not found' >dask-worker.e1; echo 1.head", 2, "joined: sh: python: not found"),
        ("echo 'no https://hunter2@localhost' >2.head.ER; echo 2.head", 4, "no https://***@localhost"),
        ("echo 3.head", 4, "job 3.head ended before its worker joined"),
    ],
    ids=["runs", "rejected", "down", "completed", "finished", "forgotten"],
)
def test_pbs_with_a_mock_of_its_commands(cli, tmp_path, monkeypatch, qsub, code, message):
    write("bin/qsub", f"#!/bin/sh\n{qsub}").chmod(0o755)
    write("bin/qdel", '#!/bin/sh\ncase $1 in *.head) ;; *) kill -- "-$1";; esac').chmod(0o755)
    qstat = """#!/bin/sh
        case $2 in
        1.head) echo '    job_state = C';;
        2.head) echo 'qstat: 2.head Job has finished, use -x or -H' >&2; exit 35;;
        3.head) echo 'qstat: Unknown Job Id 3.head' >&2; exit 153;;
        *) echo '    job_state = R';;
        esac"""
    write("bin/qstat", qstat).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    answer = on_loopback(cli, tmp_path, "kind: pbs", "cores: 2, memory: 4GB, walltime: 2:30:00")
    assert (answer.code, message in answer.err) == (code, True), answer.err
    if not code:
        script = (tmp_path / "job.sh").read_text()
        assert all(
            part in script for part in ("2:30:00", "tls://127.0.0.1", "--no-nanny", "--host=127.0.0.1")
        )
