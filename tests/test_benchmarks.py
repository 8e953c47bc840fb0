"""The benchmarks are too slow to run here, so this checks only that they keep up with renames."""

import ast
import importlib
import pkgutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OURS = ("benchmarks", "cluster", "data_shards", "lightning_modules", "sweeps", "tools")


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("tools/*.py")]), ids=lambda path: path.stem
)
def test_everything_that_it_imports_from_hazesweep_exists(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(OURS):
            for alias in node.names:
                if "patch_stores" in f"{node.module}.{alias.name}":  # It needs the `bench` extra.
                    continue
                module = importlib.import_module(node.module)
                assert hasattr(module, alias.name) or pkgutil.resolve_name(f"{node.module}.{alias.name}")
