"""A real Slurm on this machine: a controller and two nodes, each with its own name and address.

As at a site, its user is not root and its partition is hidden. The user exists only in its namespaces.
"""

import contextlib
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cluster.support import RECORDING_PROXY, bare_environment, wait_for
from tests.clusters_real.namespaces import PROGRAMS, ip, namespace, require

ADDRESSES = {"login": "10.77.0.1", "n1": "10.77.0.11", "n2": "10.77.0.12"}
# Each node also has an address that the cluster does not use.
PUBLIC = {"n1": "192.0.2.11", "n2": "192.0.2.12"}
USER, UID = "hazel", 54321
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
TaskPlugin=task/affinity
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
NodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:fake:2
# Otherwise both nodes would bind their jobs to this machine's first core.
NodeName=n2 CPUs=8 RealMemory=8000 Gres=gpu:fake:2 CpuSpecList=0
PartitionName=main Nodes=ALL Default=YES Hidden=YES State=UP
PartitionName=interactive Nodes=ALL State=UP
"""
# Not `ip netns exec`, which remounts /sys and so hides the cgroups from slurmd.
ENTER = """
host=$1; shift; hostname "$host"; cd {folder}
for name in hosts resolv.conf passwd group; do mount --bind "$name" "/etc/$name"; done
mount --bind srv /srv
if [ "$host" = n2 ]; then mount -t tmpfs none unshared; fi
{reveal}
cd "$OLDPWD"; exec "$@"
"""


class Slurm:
    def __init__(self, folder, namespaces):
        self.folder, self.namespaces = folder, namespaces
        self.unshared = folder / "unshared"
        """n2 has its own folder at this path."""
        self.requests = folder / "requests"
        """Whatever a job has asked of the web."""
        self.home = folder / "home"
        self.variables = dict(os.environ)

    def on(self, host, *command):
        """Wraps a command to run as root on `host`."""
        network = f"--net=/run/netns/{self.namespaces[host]}"
        enter = ["nsenter", network, "unshare", "--uts", "--mount", "sh", "-e", self.folder / "enter", host]
        return [*map(str, enter), "env", f"SLURM_CONF={self.folder}/slurm.conf", *map(str, command)]

    def new_folder(self, name="work"):
        """An empty folder of the user's, in an empty parent. pytest's folders are closed to all but root."""
        (folder := Path(tempfile.mkdtemp(dir=self.home), name)).mkdir()
        for each in (folder, folder.parent):
            os.chown(each, UID, UID)
        return folder

    def publish(self, path):
        """Copy a dataset to /srv on the cluster, which is outside the user's folders. Returns its path."""
        if not (copy := self.folder / "srv" / Path(path).name).exists():
            shutil.copytree(path, copy)
        return f"/srv/{copy.name}"

    def run(self, *command, check=True, variables=None, as_root=False, cwd=None, **options):
        """Run a command on the login node."""
        if not as_root:
            command = ("setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *command)
        options |= {"env": self.variables | (variables or {}), "cwd": cwd or self.home}
        done = subprocess.run(self.on("login", *command), capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def is_idle(self):
        states = self.run("sinfo", "--noheader", "--Node", "--format=%t", check=False).stdout.split()
        return states == ["idle", "idle"]

    def job(self, job):
        """Its state, and how often it has been restarted."""
        return self.run("squeue", "-h", "--states=all", "-j", job, "--Format=State,RestartCnt").stdout.split()

    def clear(self):
        self.run("scancel", f"--user={USER}")
        wait_for(lambda: not self.run("squeue", "--noheader", "--all").stdout)


@contextlib.contextmanager
def slurm_cluster():
    require("slurmctld", "slurmd", "munged", "mungekey", "sbatch", "setpriv")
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
        slurm.variables = bare_environment(slurm.home, proxy.stdout.readline().strip())
        slurm.variables |= {"USER": USER, "LOGNAME": USER, "XDG_CACHE_HOME": f"{slurm.home}/.cache"}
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
    for host, address in PUBLIC.items():
        ip(f"-n {namespaces[host]} link add eth0-public up type bridge")
        ip(f"-n {namespaces[host]} address add {address}/24 dev eth0-public")


def _configure(folder):
    folder.chmod(0o755)
    for name in ("state", "spool-n1", "spool-n2", "unshared", "home", "srv"):
        (folder / name).mkdir()
    for card in (0, 1):
        os.mknod(folder / f"gpu{card}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    hosts = {"localhost": "127.0.0.1", **ADDRESSES}
    (folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu Type=fake File={folder}/gpu[0-1]\n")
    (folder / "requests").touch()
    for name in ("home", "unshared"):
        os.chown(folder / name, UID, UID)
    accounts = {"passwd": f"{USER}:x:{UID}:{UID}::{folder}/home:/bin/bash", "group": f"{USER}:x:{UID}:"}
    for name, line in accounts.items():
        (folder / name).write_text(f"{Path('/etc', name).read_text()}{line}\n")
    (folder / "enter").write_text(ENTER.format(folder=folder, reveal=_reveal(folder)))
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)


def _reveal(folder):
    """Shell lines that let the user reach Python and this project, where those are in a folder like /root.

    Such a folder is covered by an empty one, into which only these are mounted again.
    """
    hidden, lines = {}, []
    for path in PROGRAMS:
        closed = [parent for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH]
        if closed:
            hidden[path] = closed[-1]
    for number, path in enumerate(hidden):
        (folder / f"kept{number}").mkdir()
        lines.append(["mount", "--bind", path, f"kept{number}"])
    lines += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", each] for each in set(hidden.values())]
    for number, path in enumerate(hidden):
        lines += [["mkdir", "-p", path], ["mount", "--move", f"kept{number}", path]]
    return "\n".join(shlex.join(map(str, line)) for line in lines)
