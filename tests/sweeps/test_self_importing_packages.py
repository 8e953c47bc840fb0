"""Plugins in packages that fill a registry by importing their own files by name, as BasicSR does."""

import base64
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import pytest

import sweeps
from data_shards.common.plugins.code import Code
from data_shards.common.plugins.target import Target
from data_shards.errors import InputError
from sweeps.config.profile_file import read_profile
from sweeps.config.sweep_file import SweepFile
from sweeps.submission.request import make_submission
from tests.sweeps.test_own_code import write

ARCH = """\
from torch import nn
from kit.registry import register
@register
class {name}(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, {kernel}, padding="same")
"""
HEAD = "import importlib.util, os, pathlib, pkgutil, sys\nfrom kit.registry import NETWORKS\n"
TAIL = "\ndef build(kind='Small'):\n    return NETWORKS[kind]()\n"
STEMS = "(path.stem for path in pathlib.Path(__file__).parent.glob('*_arch.py'))"
SCANS = {
    "by full name": f"[importlib.import_module(f'kit.archs.{{stem}}') for stem in {STEMS}]",
    "relative": f"[importlib.import_module('.' + stem, __package__) for stem in {STEMS}]",
    "with __import__": f"[__import__('kit.archs.%s' % stem) for stem in {STEMS}]",
    "with pkgutil": "[__import__(each.name) for each in pkgutil.walk_packages(__path__, 'kit.archs.')]",
    "from a list": "importlib.import_module('kit.archs.small_arch'), __import__('kit.archs.wide_arch')",
    "by path": f"""for stem in {STEMS}:
    spec = importlib.util.spec_from_file_location(stem, os.path.join(__path__[0], stem + ".py"))
    spec.loader.exec_module(importlib.util.module_from_spec(spec))""",
    "through a helper": "from kit.scan import load\nload(os.path.dirname(__file__), 'kit.archs')",
}
FILES = {
    "kit/__init__.py": "",
    "kit/registry.py": """\
        NETWORKS = {}
        def register(network):
            assert NETWORKS.setdefault(network.__name__, network) is network, "registered twice"
            return network
        """,
    "kit/scan.py": """\
        import importlib, os
        def load(folder, package):
            for name in os.listdir(folder):
                if name.endswith("_arch.py"):
                    importlib.import_module(f"{package}.{name[:-3]}")
        """,
    "kit/archs/small_arch.py": ARCH.format(name="Small", kernel=1),
    "kit/archs/wide_arch.py": ARCH.format(name="Wide", kernel=3),
}


def checkout(folder=".", scan="by full name", **others):
    files = FILES | {"kit/archs/__init__.py": HEAD + SCANS[scan] + TAIL} | others
    write({f"{folder}/{name}": text for name, text in files.items() if text is not None})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def registered(code):
    return sorted(Target(code.names[0], code).callable.__globals__["NETWORKS"])


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("reference", ["../repo/kit/archs/__init__.py:build", "kit.archs:build"])
def test_the_snapshot_alone_registers_what_plain_python_does(scan, reference, monkeypatch):
    checkout("repo", scan)
    for name in ("small", "wide"):  # So that plain Python needs no torch.
        path = Path(f"repo/kit/archs/{name}_arch.py")
        path.write_text(path.read_text().replace("from torch import nn", "class nn: Conv2d = object"))
    command = [sys.executable, "-BSc", "import kit.archs as a; print(*sorted(a.NETWORKS))"]
    assert subprocess.check_output(command, cwd="repo", text=True).split() == ["Small", "Wide"]
    monkeypatch.syspath_prepend("repo")
    packed = Code.gather([reference], Path("sweeps")).packed()
    shutil.rmtree("repo")
    assert registered(Code.unpacked(packed)) == ["Small", "Wide"]
    assert not [name for name in sys.modules if name.partition(".")[0] == "kit"]


def test_the_top_folder_needs_no_init_file():
    checkout("repo", **{"kit/__init__.py": None})
    code = Code.gather(["repo/kit/archs/__init__.py:build"], Path())
    shutil.rmtree("repo")
    assert registered(code) == ["Small", "Wide"]


def test_a_script_may_import_from_a_package_by_a_computed_name_when_it_is_called():
    script = "def build(kind):\n name = 'kit.archs.' + kind\n return __import__(name).archs"
    checkout(**{"make.py": script, "kit/archs/__init__.py": "", "other/__init__.py": ""})
    code = Code.gather(["make.py:build"], Path())
    shutil.rmtree("kit")
    assert "other/__init__.py" not in code.files
    with (target := Target("make.py:build", code)).blamed("here"):
        assert target.callable("wide_arch").wide_arch.Wide().kernel_size == (3, 3)


def test_two_versions_and_an_imported_namesake_stay_apart(monkeypatch):
    monkeypatch.setitem(sys.modules, "kit", namesake := types.ModuleType("kit"))
    checkout()
    first = Code.gather(["kit/archs/__init__.py:build"], Path())
    write({"kit/archs/deep_arch.py": ARCH.format(name="Deep", kernel=5)})
    second = Code.gather(first.names, Path())
    assert [registered(code) for code in (first, second)] == [["Small", "Wide"], ["Deep", "Small", "Wide"]]
    assert sys.modules["kit"] is namesake


def test_data_files_are_still_found_and_errors_name_the_users_file():
    reads = """\
        import pathlib
        HERE = pathlib.Path(__file__).resolve().parent
        TEXT = (HERE / "beside.txt").read_text() + (HERE.parents[1] / "weights/above.txt").read_text()
        class Broken:
            def __call__(self):
                return 1 / 0
        """
    checkout(**{"kit/archs/reads.py": reads, "kit/archs/beside.txt": "a", "weights/above.txt": "b"})
    target = Target(name := "kit/archs/reads.py:Broken", Code.gather([name], Path()))
    assert target.callable.__call__.__globals__["TEXT"] == "ab"
    assert target.definition == f"{Path('kit/archs/reads.py').resolve()}:4"
    with pytest.raises(InputError, match=f"^{Path.cwd()}/kit/archs/reads.py:6: "), target.blamed("here"):
        target.callable()()


def test_a_killed_workers_copy_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    checkout("first")
    checkout("second")
    registered(Code.gather(["kit.archs:build"], Path("first")))
    (in_use,) = tmp_path.glob("hazesweep-code-*")
    killed = shutil.copytree(in_use, tmp_path / "hazesweep-code-killed")
    for folder in (in_use, killed):
        os.utime(folder, (0, 0))
    registered(Code.gather(["kit.archs:build"], Path("second")))
    assert (in_use.exists(), killed.exists()) == (True, False)


def test_a_new_variant_is_no_change_but_an_edit_or_a_renaming_is():
    checkout()
    (earlier := Code.gather(["kit.archs:build"], Path())).copy_to(Path("copy"))

    def changes():
        return Code.gather(earlier.names, Path()).changes_since(earlier, "kit.archs:build")

    write({"kit/archs/deep_arch.py": ARCH.format(name="Deep", kernel=5)})
    assert changes() == []
    write({"kit/archs/wide_arch.py": ARCH.format(name="Wide", kernel=7)})
    assert changes() == ["kit/archs/wide_arch.py"]
    Path("kit/archs/wide_arch.py").rename("kit/archs/broad_arch.py")
    assert changes() == ["kit/archs/wide_arch.py"]
    Code.gather(earlier.names, Path()).copy_to(Path("copy"))
    assert registered(Code.from_copy(earlier.names, Path("copy"))) == ["Deep", "Small", "Wide"]


def test_a_copy_made_by_following_only_import_statements_still_opens():
    checkout()
    code = Code.gather(["kit/archs/small_arch.py:Small"], Path())
    code.copy_to(Path("copy"))
    for name in ("archs/wide_arch.py", "scan.py"):
        Path("copy/kit", name).unlink()
    earlier = Code.from_copy(code.names, Path("copy"))
    assert code.changes_since(earlier, code.names[0]) == []
    assert Target(code.names[0], earlier).callable().kernel_size == (1, 1)


def test_a_package_of_basicsrs_size_reaches_a_cluster_and_its_run_folder(
    sweep_file, tmp_path, monkeypatch, hazesweep, inline
):
    filler = base64.b64encode(random.Random(0).randbytes(150_000)).decode()
    checkout(**{"kit/filler.py": f"# {filler}"})
    profile = {"kind": "slurm", "nodes": 1, "gpus_per_node": 0, "time": "1:00:00", "storage": str(tmp_path)}
    write({"slurm.yaml": json.dumps(profile)})
    file = sweep_file("space: {model.kind: [Small, Wide]}", model="kit.archs:build")
    variables = make_submission(SweepFile(file), read_profile("slurm.yaml"), Path("run")).variables()
    shutil.rmtree("kit")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    done = hazesweep("run-submitted")
    assert done.status == 0, done.err
    rows = sweeps.leaderboard("run").rows
    assert [row.status for row in rows] == ["finished"] * 2
    assert sweeps.evaluate("run", "run", split="val").psnr == pytest.approx(rows[0].score)
