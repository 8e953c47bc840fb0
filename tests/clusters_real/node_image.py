"""A container image of a few files. The container runtime mounts this machine's Python and packages in it."""

import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.clusters_real.namespaces import PROGRAMS, REPOSITORY

IMAGE = "localhost/hazesweep:test"
# The packages of `ray[default]`. They are kept apart, so that other tests run on the Ray that users install.
DASHBOARD = Path(sys.prefix, "kubernetes/dashboard/lib/python{}.{}/site-packages".format(*sys.version_info))
MOUNTED = [Path("/usr"), *PROGRAMS]


def write_image(path):
    """Writes what `docker save` would. Its command suits a pod's sandbox, which gets none of the mounts."""
    linked = re.findall(r"/\S+", subprocess.check_output(["ldd", "/usr/bin/sleep"], text=True))
    files = {f"usr/{name.removeprefix('/usr')[1:]}": Path(name).read_bytes() for name in linked}
    files["usr/bin/sleep"] = Path("/usr/bin/sleep").read_bytes()
    files["etc/passwd"] = b"root:x:0:0::/root:/bin/sh\n"
    files["etc/nsswitch.conf"] = b"hosts: files\n"
    layer = archive(files, links=("bin", "lib", "lib64", "sbin"))
    variables = [f"PATH={Path(sys.executable).parent}:/usr/bin", f"PYTHONPATH={REPOSITORY}:{DASHBOARD}"]
    configuration = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Cmd": ["sleep", "infinity"], "Env": variables},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    parts = {"config.json": json.dumps(configuration), "manifest.json": json.dumps(manifest)}
    path.write_bytes(archive({name: text.encode() for name, text in parts.items()} | {"layer.tar": layer}))


def archive(files, links=()):
    with tarfile.open(fileobj=(written := io.BytesIO()), mode="w") as tar:

        def add(name, content=b"", **fields):
            member = tarfile.TarInfo(name).replace(mode=0o755)
            member.size = len(content)
            for field, value in fields.items():
                setattr(member, field, value)
            tar.addfile(member, io.BytesIO(content))

        for name, content in files.items():
            add(name, content)
        for name in links:
            add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
        if links:
            add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
    return written.getvalue()
