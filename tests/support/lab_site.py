"""A lab on one host: its own loopback and host names, a real Slurm, and an SSH server."""

import os
import shutil
import subprocess
import sys

import psutil

from . import ROOT, Process, wait_for, write

NAMESPACES = ["--net", "--uts", "--mount", "--pid"]
SLURM_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
# The node claims the size that the manual asks for.
SLURM_CONF = """
    ClusterName=test
    SlurmctldHost=head(127.0.0.1)
    SlurmUser=root
    AuthInfo=socket={folder}/munge.socket
    StateSaveLocation={folder}/state
    SlurmdSpoolDir={folder}/spool
    SlurmctldPidFile={folder}/slurmctld.pid
    SlurmdPidFile={folder}/slurmd.pid
    ProctrackType=proctrack/linuxproc
    SelectType=select/cons_tres
    SlurmdParameters=config_overrides
    SchedulerParameters=batch_sched_delay=0
    MpiDefault=none
    MailProg=/bin/true
    NodeName=head NodeAddr=127.0.0.1 CPUs=64 RealMemory=200000
    PartitionName=zen5 Nodes=head Default=YES
    PartitionName=short Nodes=head MaxTime=60
"""
SSH_SERVER = """
    import asyncio, asyncssh, subprocess, sys

    async def handle(session):
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        child = await asyncio.create_subprocess_shell("exec " + session.command, **pipes)
        await session.redirect(stdout=child.stdout, send_eof=False)
        await session.stdout.drain()
        session.exit(await child.wait())

    async def main(key, host, port):
        options = dict(server_host_keys=[key], authorized_client_keys=key + ".pub", process_factory=handle)
        await asyncssh.listen(host, int(port), **options)
        print("listening", flush=True)
        await asyncio.Future()

    asyncio.run(main(*sys.argv[1:]))
"""


class Site:
    """Runs commands in namespaces that no traffic leaves. The hosts head, lab1 and lab2 are all this one."""

    @staticmethod
    def is_possible():
        return subprocess.run(["unshare", *NAMESPACES, "--fork", "true"], capture_output=True).returncode == 0

    def __init__(self, folder):
        self.folder, self._started = folder, []
        self.env = {
            "HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PYTHONPATH": str(ROOT),
        }

    def __enter__(self):
        hosts = write(self.folder / "hosts", "127.0.0.1 head localhost\n127.0.0.2 lab1\n127.0.0.3 lab2\n")
        # getaddrinfo takes IPv4 for unconfigured while 127.0.0.1 is the only address.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname head"
        script = f"{network} && mount --bind {hosts} /etc/hosts && echo ready && while sleep 60; do :; done"
        command = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child", "bash", "-c", script]
        self._started.append(outer := psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        with outer.stdout:
            assert outer.stdout.readline() == "ready\n"
        [self._init] = outer.children()
        return self

    def __exit__(self, *_):
        self._init.kill()  # and with it every process of its namespace
        for process in reversed(self._started):
            process.wait()

    def _enter(self, cwd):
        return ["nsenter", f"--target={self._init.pid}", *NAMESPACES, "env", f"--chdir={cwd}"]

    def opsweep(self, *arguments, cwd, env=None):
        self._started.append(
            Process(*arguments, cwd=cwd, env=self.env | (env or {}), wrapper=self._enter(cwd))
        )
        return self._started[-1]

    def output_of(self, *command):
        command = [*self._enter(self.folder), *command]
        return subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True).stdout

    def serve(self, name, *command):
        with (log := self.folder / f"{name}.log").open("w") as output:
            command = [*self._enter(self.folder), *command]
            self._started.append(
                psutil.Popen(command, env=os.environ | self.env, stdout=output, stderr=output)
            )
        return log

    @staticmethod
    def has_slurm():
        return all(map(shutil.which, SLURM_PROGRAMS))

    def start_slurm(self):
        folder = self.folder
        write(folder / "slurm.conf", SLURM_CONF.format(folder=folder))
        write(folder / "munge.key", os.urandom(32).hex()).chmod(0o600)
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{ending}" for option, ending in files.items()]
        self.serve("munged", "munged", "--foreground", "--force", *options)  # --force: the folder is private
        wait_for((folder / "munge.socket").exists)
        self.serve("slurmctld", "slurmctld", "-D")
        self.serve("slurmd", "slurmd", "-D")
        wait_for(lambda: "idle" in self.output_of("sinfo", "--noheader", "--format=%T").split())

    def start_ssh(self):
        """Only lab1 answers."""
        log = self.serve("ssh", *ssh_server(self.folder / ".ssh", "lab1", 22))
        wait_for(lambda: "listening" in log.read_text())


def ssh_server(folder, host, port):
    """The command of a server that accepts one key. That and `known_hosts` go in `folder`, as in ~/.ssh."""
    import asyncssh

    key = asyncssh.generate_private_key("ssh-ed25519")
    write(folder / "known_hosts", f"* {key.export_public_key().decode()}")
    key.write_private_key(folder / "id_ed25519")
    key.write_public_key(folder / "id_ed25519.pub")
    return [sys.executable, write(folder / "server.py", SSH_SERVER), folder / "id_ed25519", host, str(port)]
