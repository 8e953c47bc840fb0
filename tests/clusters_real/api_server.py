"""A real Kubernetes API server with KubeRay's RayJob definition. Only a `node` acts on what it stores."""

import contextlib
import gzip
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster.support import wait_for
from tests.clusters_real.namespaces import namespace, require

TOOLS = f"{Path(sys.prefix, 'kubernetes/bin')}:{os.environ['PATH']}"
# With no kubelet, `exec` runs its command here, if the pod exists. All else goes to the real kubectl.
KUBECTL = """#!{python}
import os, subprocess, sys
real, arguments = {real!r}, sys.argv[1:]
if "exec" in arguments and not {has_kubelet}:
    at = arguments.index("exec")
    subprocess.run([*real, *arguments[:at], "get", arguments[at + 1]], check=True, stdout=subprocess.DEVNULL)
    command = arguments[arguments.index("--") + 1 :]
    os.execvp(command[0], command)
os.execvp(real[0], real + arguments)
"""


class ApiServer:
    def __init__(self, folder, enter):
        self.folder = folder
        self.enter = enter
        """The start of a command that runs in the server's network namespace."""

    def kubectl(self, *arguments, given=None, check=True):
        done = subprocess.run(
            [self.folder / "kubectl", *arguments], input=given, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def create(self, manifest):
        self.kubectl("create", "--filename=-", given=json.dumps(manifest))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json").stdout)

    def use_new_namespace(self):
        """Makes it kubectl's default. It enforces the `restricted` Pod Security level."""
        self.kubectl("create", "namespace", name := f"test-{secrets.token_hex(4)}")
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("config", "set-context", "--current", f"--namespace={name}")
        return name

    def create_claim(self, name):
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        self.create(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        )

    def set_status(self, kind, name, **status):
        """Plays the operator or the kubelet."""
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", f"--patch={patch}")


@contextlib.contextmanager
def api_server(folder, definition, has_kubelet=False):
    require("etcd", "kube-apiserver", "kubectl", "openssl", path=TOOLS)
    token = secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
    place = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{folder}/apiserver.crt"}
    configuration = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": place}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "config").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **configuration}))
    options = [
        *(
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
        ),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *(f"--cert-dir={folder}", f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
        *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
        "--kubelet-preferred-address-types=InternalIP",
        *(f"--service-account-{kind}-file={folder}/key" for kind in ("key", "signing-key")),
    ]
    with contextlib.ExitStack() as stack:
        enter = ["nsenter", f"--net=/run/netns/{stack.enter_context(namespace())}"]
        log = stack.enter_context((folder / "log").open("w"))
        for program, *arguments in (["etcd", f"--data-dir={folder}/etcd"], ["kube-apiserver", *options]):
            command = [*enter, shutil.which(program, path=TOOLS), *arguments]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        real = [*enter, shutil.which("kubectl", path=TOOLS), f"--kubeconfig={folder}/config"]
        (folder / "kubectl").write_text(
            KUBECTL.format(
                python=sys.executable, real=[*real, f"--cache-dir={folder}"], has_kubelet=has_kubelet
            )
        )
        (folder / "kubectl").chmod(0o755)
        server = ApiServer(folder, enter)

        def wait_until_it_takes(*arguments):
            wait_for(
                lambda: server.kubectl(*arguments, check=False).returncode == 0, (folder / "log").read_text
            )

        wait_until_it_takes("get", "--raw=/readyz")
        server.kubectl("create", "--filename=-", given=gzip.decompress(definition.read_bytes()).decode())
        wait_until_it_takes("get", "rayjobs")
        wait_until_it_takes("get", "namespace", "default")
        yield server
