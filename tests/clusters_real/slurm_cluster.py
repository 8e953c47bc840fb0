"""A real Slurm on this machine: a controller and two nodes, each with its own name and address."""

import contextlib
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster.support import RECORDING_PROXY, bare_environment, wait_for
from tests.clusters_real.namespaces import ip, namespace, require

ADDRESSES = {"login": "10.77.0.1", "n1": "10.77.0.11", "n2": "10.77.0.12"}
CONFIGURATION = """
ClusterName=hazesweep
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=256
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
MinJobAge=3600
ReturnToService=2
KillWait=5
MailProg=/bin/true
GresTypes=gpu
NodeName=n[1-2] CPUs=8 RealMemory=8000 Gres=gpu:fake:2
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# Not `ip netns exec`, which remounts /sys and so hides the cgroups from slurmd.
ENTER = """hostname "$0"; mount --bind "$1/hosts" /etc/hosts; mount --bind "$1/resolv.conf" /etc/resolv.conf
if [ "$0" = n2 ]; then mount -t tmpfs none "$1/unshared"; fi; shift; exec "$@" """


class Slurm:
    def __init__(self, folder, namespaces):
        self.folder, self.namespaces = folder, namespaces
        self.unshared = folder / "unshared"
        """n2 has its own folder at this path."""
        self.requests = folder / "requests"
        """Whatever a job has asked of the web."""
        self.variables = dict(os.environ)

    def on(self, host, *command):
        network = f"--net=/run/netns/{self.namespaces[host]}"
        enter = ["nsenter", network, "unshare", "--uts", "--mount", "sh", "-ec", ENTER, host, self.folder]
        return [*map(str, enter), "env", f"SLURM_CONF={self.folder}/slurm.conf", *map(str, command)]

    def run(self, *command, check=True, variables=None, **options):
        variables = self.variables | (variables or {})
        done = subprocess.run(
            self.on("login", *command), capture_output=True, text=True, env=variables, **options
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def is_idle(self):
        states = self.run("sinfo", "--noheader", "--Node", "--format=%t", check=False).stdout.split()
        return states == ["idle", "idle"]

    def job(self, job):
        """Its state, and how often it has been restarted."""
        return self.run("squeue", "-h", "--states=all", "-j", job, "--Format=State,RestartCnt").stdout.split()

    def clear(self):
        self.run("scancel", "--partition=main")
        wait_for(lambda: not self.run("squeue", "--noheader").stdout)


@contextlib.contextmanager
def slurm_cluster():
    require("slurmctld", "slurmd", "munged", "mungekey", "sbatch")
    with contextlib.ExitStack() as stack:
        # Short, for the sockets in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hzs", dir="/tmp")))
        slurm = Slurm(folder, {host: stack.enter_context(namespace()) for host in ADDRESSES})
        _connect(slurm.namespaces)
        _configure(folder)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        daemons = [
            ("login", "munged", f"--socket={folder}/munge.socket", *files),
            ("login", "slurmctld", "-c"),
        ]
        for daemon in [*daemons, ("n1", "slurmd"), ("n2", "slurmd")]:
            subprocess.run(slurm.on(*daemon), check=True, cwd=folder)
        recorder = slurm.on(
            "login", sys.executable, "-c", RECORDING_PROXY, ADDRESSES["login"], slurm.requests
        )
        proxy = stack.enter_context(subprocess.Popen(recorder, stdout=subprocess.PIPE, text=True))
        stack.callback(proxy.kill)
        slurm.variables = bare_environment(folder / "home", proxy.stdout.readline().strip())
        wait_for(slurm.is_idle, (folder / "controller.log").read_text)
        yield slurm


def _connect(namespaces):
    login = namespaces["login"]
    ip(f"-n {login} link add eth0 type bridge")
    for host in ("n1", "n2"):
        ip(f"-n {login} link add to-{host} type veth peer name eth0 netns {namespaces[host]}")
        ip(f"-n {login} link set to-{host} master eth0 up")
    for host, address in ADDRESSES.items():
        ip(f"-n {namespaces[host]} address add {address}/24 dev eth0")
        ip(f"-n {namespaces[host]} link set eth0 up")


def _configure(folder):
    folder.chmod(0o755)
    for name in ("state", "spool-n1", "spool-n2", "unshared", "home"):
        (folder / name).mkdir()
    for card in (0, 1):
        os.mknod(folder / f"gpu{card}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    hosts = {"localhost": "127.0.0.1", **ADDRESSES}
    (folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu Type=fake File={folder}/gpu[0-1]\n")
    (folder / "requests").touch()
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
