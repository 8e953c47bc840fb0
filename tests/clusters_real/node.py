"""A Kubernetes node: a real kubelet, containerd, scheduler and controller manager beside the API server.

A kubelet changes kernel settings, cgroups and mounts. This one gets namespaces in which it can change none of
the machine's. Its pods have addresses on a bridge with no route out, and no limits on cores or memory.
"""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from tests.cluster.support import wait_for
from tests.clusters_real.api_server import TOOLS
from tests.clusters_real.namespaces import require
from tests.clusters_real.node_image import DASHBOARD, IMAGE, MOUNTED, write_image

ADDRESS = "10.88.0.1"
CNI_PLUGINS = Path("/usr/lib/cni")
# It runs as process 1 of new namespaces, in the node's folder. When it ends, so do all pods and their mounts.
START = f"""
set -eu
mount --make-rprivate /
hostname node1
# Python may be in a folder that is about to be covered, so containers get their mounts from here.
for link in mounts/*.link; do mount --bind -o ro $link ${{link%.link}}; done
for folder in /var/lib /run /var/log /usr/libexec /opt; do mount -t tmpfs none $folder; done
for cgroups in $(awk '$2 ~ "^/sys/fs/cgroup" {{print $2}}' /proc/self/mounts | sort -u); do
  mount -o remount,bind,ro $cgroups
done
# crun fails on a mixed hierarchy.
if mountpoint -q /sys/fs/cgroup/unified; then umount -l /sys/fs/cgroup/unified; fi
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# The kubelet insists on three values. Private files show them to it, and the kernel's own stay as they are.
for setting in kernel/panic:10 kernel/panic_on_oops:1 vm/overcommit_memory:1; do
  file=$(basename ${{setting%:*}})
  echo ${{setting#*:}} > $file
  mount --bind $file /proc/sys/${{setting%:*}}
done
mount --make-rshared /
ip link add br0 type bridge
ip addr add {ADDRESS}/24 dev br0
ip link set br0 up

containerd --config=containerd.toml &
until ctr --namespace=k8s.io images import --snapshotter=native image.tar; do sleep 0.5; done
control="--kubeconfig=$1 --leader-elect=false --secure-port=0"
kube-scheduler $control &
kube-controller-manager $control --controllers=garbagecollector,job,persistentvolume-binder &
kubelet --config=kubelet.json --kubeconfig=$1 --node-ip={ADDRESS} &
wait -n
"""
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder}/container.json"
options = {{BinaryName = "{folder}/crun-without-cgroups"}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "runtimeRequestTimeout": "10m",
}


def require_node_tools():
    programs = ("kubelet", "kube-scheduler", "kube-controller-manager", "containerd", "ctr", "crun", "wget")
    require(*programs, path=TOOLS)
    for what, path in {"containernetworking-plugins": CNI_PLUGINS, "ray[default]": DASHBOARD}.items():
        if not path.is_dir():
            pytest.skip(f"not installed: {what}, in {path}")


def machine_state():
    """What a kubelet would change, if its namespaces did not stop it."""
    settings = ("kernel/panic", "kernel/panic_on_oops", "vm/overcommit_memory", "vm/panic_on_oom")
    settings += ("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "net/ipv4/ip_forward")
    paths = [*Path("/sys/fs/cgroup").glob("**/k*"), *Path("/var/lib").glob("*")]
    paths += [*Path("/run").glob("*"), *Path("/var/log").glob("*"), *Path("/opt").glob("*")]
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    words = ("kube", "k8s", "container", "cni", "pods")
    return {
        "settings": {name: Path("/proc/sys", name).read_text() for name in settings},
        "folders": sorted(path for path in paths if any(word in path.name for word in words)),
        "mounts": [line for line in mounts if any(word in line for word in (*words, "/sys"))],
    }


def container_defaults(folder):
    """The runtime's own defaults for a container, and the mounts that complete the image."""
    spec = json.loads(subprocess.check_output(["ctr", "oci", "spec"]))
    del spec["process"]["rlimits"]
    for number, path in enumerate(MOUNTED):
        (source := folder / f"mounts/{number}").mkdir(parents=True)
        source.with_suffix(".link").symlink_to(path)
        mount = {"type": "bind", "source": str(source), "destination": str(path), "options": ["bind", "ro"]}
        spec["mounts"].append(mount)
    return spec


def write_configuration(folder):
    write_image(folder / "image.tar")
    (folder / "kubelet.json").write_text(json.dumps(KUBELET))
    (folder / "containerd.toml").write_text(
        CONTAINERD.format(folder=folder, image=IMAGE, plugins=CNI_PLUGINS)
    )
    (folder / "crun-without-cgroups").write_text('#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n')
    (folder / "crun-without-cgroups").chmod(0o755)
    (folder / "container.json").write_text(json.dumps(container_defaults(folder)))
    addresses = {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": ADDRESS}
    network = {"cniVersion": "1.0.0", "name": "pods", "type": "bridge", "bridge": "br0", "ipam": addresses}
    (folder / "cni").mkdir()
    (folder / "cni/pods.conf").write_text(json.dumps(network))


@contextlib.contextmanager
def node(server, folder):
    before = machine_state()
    write_configuration(folder)
    isolated = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = [*server.enter, *isolated, "bash", "-c", START, "node", server.folder / "config"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env={"PATH": TOOLS}, stdout=log, stderr=log) as running,
    ):
        try:

            def is_ready():
                assert running.poll() is None, (folder / "log").read_text()[-5000:]
                ready = ["wait", "node/node1", "--for=condition=Ready", "--timeout=5s"]
                return server.kubectl(*ready, check=False).returncode == 0

            wait_for(is_ready, (folder / "log").read_text)
            # The controller that would do this also evicts pods when a busy machine delays the heartbeat.
            server.kubectl("taint", "node", "node1", "node.kubernetes.io/not-ready-")
            yield
        finally:
            running.kill()
    changed = {what: (before[what], now) for what, now in machine_state().items() if now != before[what]}
    assert not changed, f"the machine changed while the node ran: {changed}"
