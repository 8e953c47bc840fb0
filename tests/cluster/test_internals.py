"""Only `cluster/ray/internals.py` uses other libraries' private names, and Ray still has each of them."""

import ast
import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from cluster.ray import internals
from tests.cluster.test_local_pool import run_script

ROOT = Path(__file__).parents[2]
PACKAGES = ("cluster", "data_shards", "lightning_modules", "sweeps")
# The standard library documents these, despite their underscores.
DOCUMENTED = {"_asdict", "_exit", "_fields", "_make", "_replace"}


def is_private(name):
    return bool(re.fullmatch(r"_[a-zA-Z]\w*|__ray\w+", name)) and name not in DOCUMENTED


def defined_names(tree):
    """The functions, class attributes and attributes of `self` that this code defines."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def private_uses(tree, ours):
    """An object may use its own private attributes, if hazesweep defines them. Anything else is listed."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()") and node.attr in ours
            names = [] if is_own else [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            names = ".".join(paths).split(".")
        elif isinstance(node, ast.Call):
            names = [keyword.arg or "" for keyword in node.keywords]
            if ast.unparse(node.func) in ("getattr", "setattr", "hasattr", "module_setting"):
                names.append(str(getattr(node.args[1], "value", "")))
        yield from (f"{node.lineno}: {name}" for name in names if is_private(name) or name == "unittest")


def test_no_other_file_uses_a_private_name_or_a_mock():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    trees = {path: ast.parse(path.read_text()) for path in paths if not path.samefile(internals.__file__)}
    ours = {name for tree in trees.values() for name in defined_names(tree)}
    assert [f"{path}:{use}" for path, tree in trees.items() for use in private_uses(tree, ours)] == []


@pytest.mark.parametrize(
    "line",
    [
        "from ray._private import services",
        "from torch import _C",
        "from unittest import mock",
        "import torch._dynamo",
        "trainer._signal_connector.teardown()",
        "self._modules.clear()",
        "getattr(module, '_modules')",
        "ray.init(_temp_dir=folder)",
    ],
)
def test_the_scan_finds_each_kind_of_use(line):
    assert list(private_uses(ast.parse(line), ours=set()))


@pytest.mark.usefixtures("isolated_network")
def test_ray_stays_on_loopback_without_a_dashboard_and_frees_a_dead_actors_reservation():
    found = run_script(
        """
        import ipaddress, time, psutil, ray
        from cluster.ray import internals

        @ray.remote(num_cpus=0)
        class Reserver:
            def reserve(self):
                ray.get(ray.util.placement_group([{"CPU": 1}]).ready())

        def states():
            internals.free_abandoned_devices()
            return [group["state"] for group in ray.util.placement_group_table().values()]

        # As where `ray[default]` is installed.
        ray._private.utils.get_dashboard_dependency_error = lambda: None
        with local_ray(1, 0) as scratch:
            ray.get((actor := Reserver.remote()).reserve.remote())
            ray.get(internals.ping(actor))
            found = {"while alive": states()}
            commands = [" ".join(each.cmdline()) for each in psutil.Process().children(recursive=True)]
            found["dashboard"] = any("dashboard/dashboard.py" in each for each in commands)
            found["minimal agent"] = any("dashboard/agent.py" in c and "--minimal" in c for c in commands)
            found["loopback"] = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
            ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
            ports = [c for each in ours for c in each.net_connections() if c.status == "LISTEN"]
            found["listens at"] = list({c.laddr.ip.removeprefix("::ffff:") for c in ports})
            found["head"] = internals.HEAD_NODE_RESOURCE in ray.cluster_resources()
            found["folder"] = any(scratch.glob("session_*"))
            ray.kill(actor)
            deadline = time.monotonic() + 30
            while states() != ["REMOVED"] and time.monotonic() < deadline:
                time.sleep(0.1)
            print(json.dumps(found | {"once dead": states()}))
        """
    )
    expected = {"dashboard": False, "loopback": True, "head": True, "folder": True}
    expected |= {"minimal agent": True, "listens at": ["127.0.0.1"]}
    assert found == expected | {"while alive": ["CREATED"], "once dead": ["REMOVED"]}


def test_a_node_still_starts_its_dashboard_through_the_function_that_is_replaced():
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    assert "ray._private.services.start_api_server(" in inspect.getsource(Node.start_api_server)
    options = {"gcs_address", "node_ip_address", "temp_dir", "include_log_monitor", "no_monitor"}
    assert options <= set(inspect.signature(RayParams).parameters)
    assert list(inspect.signature(Node).parameters)[:3] == ["ray_params", "head", "shutdown_at_exit"]
    assert all(hasattr(Node, name) for name in ("gcs_address", "dead_processes", "kill_all_processes"))


def test_the_cleaner_is_the_only_callback_that_the_trainer_drops():
    trainer = internals.trainer_without_cleaner()
    ours, stock = (
        {type(callback).__name__ for callback in each(lambda: None)._create_default_callbacks()}
        for each in (trainer, trainer.__base__)
    )
    assert stock ^ ours == {"PlacementGroupCleanerCallback"}


def test_tune_keeps_an_idle_worker_only_while_asked_and_a_trial_knows_its_actor():
    from ray.tune.execution.tune_controller import TuneController
    from ray.tune.experiment import Trial
    from ray.tune.utils.object_cache import _ObjectCache

    assert "self._actor_cache = _ObjectCache" in inspect.getsource(TuneController.__init__)
    controller = SimpleNamespace(_actor_cache=(cache := _ObjectCache()))
    cache.increase_max("another share")
    assert not cache.cache_object("share", "worker")
    internals.keep_idle_workers(controller, "share", 1)
    assert cache.cache_object("share", "worker")
    internals.keep_idle_workers(controller, "share", -1)
    assert list(cache.flush_cached_objects()) == ["worker"]

    trial = Trial("stub", stub=True)
    trial.set_ray_actor(actor := SimpleNamespace(get_auto_filled_metrics=SimpleNamespace(remote=dict)))
    assert internals.actor_of(trial) is actor
