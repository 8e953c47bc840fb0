"""Every private name of another library that hazesweep uses, each with the reason that it is needed.

All are Ray's, which is why its version is pinned. `tests/cluster/test_internals.py` fails when one changes.
Each function imports Ray itself, because Ray reads its environment variables when it is first imported.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cluster.common.environment import module_setting

HEAD_NODE_RESOURCE = "node:__internal_head__"
"""Only the head has this resource. Ray has no other way to place a Tune trial there."""


@contextmanager
def loopback_ray(folder: str, **options: Any) -> Iterator[None]:
    """Run Ray on loopback, with the token that is now in the environment and its files in `folder`."""
    import ray
    from ray._private import ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    # Ray read the token and the loopback switch when it was imported, which a notebook may have done already.
    reset_auth_token_state()
    with module_setting(ray_constants, "ENABLE_RAY_CLUSTER", False), _without_dashboard():
        try:
            # The public RAY_TMPDIR adds a level, and the paths of Ray's sockets are close to their limit.
            ray.init(address="local", include_dashboard=False, _temp_dir=folder, **options)
            yield
        finally:
            ray.shutdown()


@contextmanager
def _without_dashboard() -> Iterator[None]:
    """Ray starts the dashboard's process even when the dashboard and usage reports are turned off.

    That process probes the cloud metadata addresses, and no option prevents it. And wherever the dashboard's
    packages are installed, each node's agent opens ports for it, of which the one for metrics takes no token.
    """
    from ray._private import services, utils

    with (
        module_setting(services, "start_api_server", lambda *_, **__: (None, None)),
        module_setting(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


class NodeProcesses:
    """The processes of one Ray node. The public `ray start` uses fixed ports and starts the dashboard."""

    def __init__(self, head: str | None, **options: Any) -> None:
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        options |= {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        with _without_dashboard():
            self._node = Node(RayParams(gcs_address=head, **options), head is None, shutdown_at_exit=False)
        self.head_address: str = self._node.gcs_address

    def any_died(self) -> bool:
        return bool(self._node.dead_processes())

    def kill(self) -> None:
        self._node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


def trainer_without_cleaner() -> Any:
    """Ray Train's trainer class, without the callback that frees a dead run's placement group.

    That callback polls the dashboard, which is not running, and so it never ends.
    """
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()
            return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]

    return Trainer


def free_abandoned_devices() -> None:
    """Do the missing cleaner's work: remove this Ray job's placement groups whose creators have died.

    The public `placement_group_table` does not say who created a group.
    """
    import ray
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
    from ray.util.placement_group import PlacementGroup

    job = bytes.fromhex(ray.get_runtime_context().get_job_id())
    for stored in ray._private.state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(stored)
        is_abandoned = group.creator_actor_dead and not ray.ActorID(group.creator_actor_id).is_nil()
        if is_abandoned and group.creator_job_id == job and group.state != group.REMOVED:
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


def ping(actor: Any) -> Any:
    """A future that fails if the actor has died. Ray Train's workers have no public method to call."""
    return actor.__ray_ready__.remote()


def actor_of(trial: Any) -> Any:
    """The actor that runs a Tune trial, or None. Tune's own ways to stop a trial wait for a hung actor."""
    return trial.temporary_state.ray_actor


def keep_idle_workers(tune_controller: Any, resources: object, change: int) -> None:
    """Change how many idle workers with these `resources` Tune may keep for reuse.

    Tune ends an idle worker if the only waiting trials need another share of a GPU. Workers that share a
    card would then restart each other in turn.
    """
    tune_controller._actor_cache.increase_max(resources, by=change)
