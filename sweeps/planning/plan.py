"""The plan: everything that is decided and checked before the first trial starts."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from cluster.common.machine import Node
from data_shards.common.plugins.code import using
from data_shards.common.plugins.references import is_reference
from data_shards.common.progress import Progress
from data_shards.errors import InputError, inside, unknown
from data_shards.storage.cache_folder import ShardsInUse, is_made_on_first_use
from data_shards.storage.pairs import read_size
from lightning_modules.hardware.devices import CPU, best_device
from lightning_modules.jobs.detection_task import DETECTION_METRICS
from lightning_modules.jobs.schema import Options, RuntimeConfig
from lightning_modules.metrics import METRICS, check_image_sizes, usable_metrics
from lightning_modules.metrics.plugin import PluginMetric
from sweeps.config.model import Resources, Sweep
from sweeps.config.resolver import UNREAD, Resolver, TrainingSet
from sweeps.config.space import Space
from sweeps.config.sweep_file import SweepFile
from sweeps.evaluation.detection_set import DetectionSet
from sweeps.planning.allocation import Allocation, allocate, check_resources
from sweeps.planning.detection import plan_detection
from sweeps.planning.fold_choice import plan_folds, warn_of_seen_scenes
from sweeps.planning.folds import Sources
from sweeps.planning.gpus import check_local_gpus, may_use_local_gpu
from sweeps.planning.own_modules import check_own_modules
from sweeps.planning.plugin_check import check_plugins
from sweeps.planning.pretrained import fetch_metric_weights, fetching_nothing
from sweeps.planning.ranks import check_ranks
from sweeps.planning.runtime_config import runtime_config
from sweeps.planning.sources import OpenSource, check_paths, open_sources, warn_of_unseen_paths
from sweeps.planning.starting_ranges import warn_of_pixel_ranges
from sweeps.planning.starting_weights import StartingWeights
from sweeps.search import SEARCHES
from sweeps.search.base import Expense, Search
from sweeps.search.budget import Budget
from sweeps.search.grid import SingleRun

logger = logging.getLogger(__name__)

_MakeResolver = Callable[[Mapping[str, TrainingSet]], Resolver]


@dataclass(frozen=True)
class Plan:
    file: SweepFile
    out: Path
    fixed: Sources
    """The sources with their fixed split."""
    folds: list[Sources]
    """The sources on each fold. Without cross-validation there is one fold."""
    detection: DetectionSet | None
    weights: StartingWeights
    search: Search
    allocation: Allocation
    runtime: RuntimeConfig
    cluster: Sequence[Node] | None
    """The nodes that will run the trials, or None for this machine."""
    shards_in_use: ShardsInUse | None

    @property
    def sources(self) -> Sources:
        """The sources on fold 0, where the search's own trials run."""
        return self.folds[0]

    @property
    def expenses(self) -> list[Expense]:
        return [expense for expense in self.search.expenses if expense.runs]


def make_plan(
    file: SweepFile,
    out: str | os.PathLike[str] | None,
    progress: Progress,
    single: bool = False,
    cluster: Sequence[Node] | None = None,
    shards: Path | None = None,
) -> Plan:
    """Check the sweep `file`, open its sources and plan a run in the folder `out`.

    With `single`, the plan trains only the `trial` section. `cluster` lists the nodes, if the trials run
    elsewhere. Raw datasets are sharded into `shards`, or else into the cache, and `progress` follows that.
    """
    sweep, out = file.sweep, Path(out or file.default_run_folder(single))
    resources = sweep.resources.in_one_process() if single else sweep.resources
    weights = StartingWeights(file, out)
    resolver = partial(Resolver, locate=weights.locate, identify=weights.identify)
    check_local_gpus(resources, cluster)
    shards_in_use = ShardsInUse()
    with file.located(), using(file.code):
        check_paths(file, out)
        _check_without_data(file, resources, cluster, single, resolver)
        sources = open_sources(file, progress, shards, out)
        _check_image_sizes(sweep, sources)
        fetch_metric_weights(sweep)
        sets = _training_sets(sweep, sources, [sources])
        search = _make_search(file, sets, single, resolver)
        _check_steps(search)
        detection = plan_detection(file, sources, progress)
        folds = plan_folds(sweep, out, sources, search, weights.paths, detection)
        warn_of_seen_scenes(weights.paths, folds[0])
        if (on_folds := _training_sets(sweep, sources, folds)) != sets:
            search = _make_search(file, on_folds, single, resolver)
    allocation = allocate(resources, search.planned * len(search.seeds), cluster)
    if file.code.names:
        with file.located(), using(file.code):
            _try_plugins(sweep, search, [sources, *folds], allocation, cluster)
    uses_cached_shards = any(is_made_on_first_use(source.location) for source in sources.values())
    return Plan(
        file=file,
        out=out,
        fixed=sources,
        folds=folds,
        detection=detection,
        weights=weights,
        search=search,
        allocation=allocation,
        runtime=runtime_config(file, out, folds, detection, allocation),
        cluster=cluster,
        shards_in_use=shards_in_use if uses_cached_shards else None,
    )


def count_trials(file: SweepFile, cluster: Sequence[Node]) -> int:
    """Count the planned trials, after all the checks that need neither the data nor a download."""
    warn_of_unseen_paths(file)
    with file.located(), using(file.code), fetching_nothing():
        resolver = partial(_RemoteResolver, locate=file.locate)
        search = _check_without_data(file, file.sweep.resources, cluster, False, resolver)
    return search.planned * len(file.sweep.seeds)


class _RemoteResolver(Resolver):
    """Resolves a sweep whose starting weights may be visible only to the cluster."""

    def _check_weights(self, model: Options, path: Path | None) -> str | None:
        if path is None or os.access(path, os.F_OK):
            return super()._check_weights(model, path)
        if ("", path) not in self._checksums:
            logger.warning("weights: %s cannot be seen from here. The nodes must have it.", path)
        return self._checksums.setdefault(("", path), str(path))


def _check_without_data(
    file: SweepFile,
    resources: Resources,
    cluster: Sequence[Node] | None,
    single: bool,
    resolver: _MakeResolver,
) -> Search:
    check_resources(resources, cluster)
    _check_objective(file.sweep)
    search = _make_search(file, dict.fromkeys(file.sweep.training_sources, UNREAD), single, resolver)
    check_ranks(file.sweep, search, resources.workers)
    check_own_modules(file, search.examples, resources.workers)
    return search


def _try_plugins(
    sweep: Sweep,
    search: Search,
    splits: Sequence[Sources],
    allocation: Allocation,
    cluster: Sequence[Node] | None,
) -> None:
    """`splits` holds the sources with their fixed split, and then on each fold."""
    scored = (pair for split in splits for source in split.values() for pair in source.scored_pairs)
    sizes = {read_size(pair, sweep.resize) for pair in scored}
    device = best_device() if allocation.gpus and may_use_local_gpu(cluster) else CPU
    check_plugins(sweep, search.examples, sizes, device, allocation.workers)
    warn_of_pixel_ranges(search.examples, splits[0], device)


def _training_sets(sweep: Sweep, fixed: Sources, folds: Sequence[Sources]) -> dict[str, TrainingSet]:
    """The counts are those of the fixed split, so that `natural` is one mixture on every fold."""
    return {
        name: TrainingSet(
            len(fixed[name].training_pairs),
            frozenset(
                read_size(pair, sweep.resize)
                for fold in (fixed, *folds)
                for pair in fold[name].training_pairs
            ),
        )
        for name in sweep.training_sources
    }


def _make_search(
    file: SweepFile, sets: Mapping[str, TrainingSet], single: bool, resolver: _MakeResolver
) -> Search:
    # Checked here and not in the sweep file's model, because listing the searches imports torch.
    if (method := file.sweep.method) not in SEARCHES.names():
        raise unknown(SEARCHES.kind, method, SEARCHES.names(), ("search", "method"))
    space = Space(file.sweep, resolver(sets))
    return SingleRun(space) if single else SEARCHES[method](space, Budget.of(file.sweep.search))


def _check_steps(search: Search) -> None:
    if search.least_steps > search.budget.steps:
        raise InputError(
            f"the plan needs at least {search.least_steps:,} steps, {search.confirming_steps:,} of them to "
            "confirm finalists. Raise the cap, or lower `trial.steps`, `search.seeds` or `search.confirm`.",
            ("search", "steps"),
        )


def _check_objective(sweep: Sweep) -> None:
    with inside("objective", "metric"):
        if sweep.objective.metric not in DETECTION_METRICS:
            METRICS[sweep.objective.metric]
        if is_reference(sweep.objective.metric):
            cast(type[PluginMetric], METRICS[sweep.objective.metric]).require_direction()
    for index, name in enumerate(sweep.metrics):
        with inside("metrics", index):
            if name not in DETECTION_METRICS:
                METRICS[name]
    metric = sweep.objective.metric
    if sweep.objective_photos and (metric in DETECTION_METRICS or METRICS[metric].needs_reference):
        raise InputError(
            f"{metric} cannot score {sweep.objective_photos[0]}, which is hazy photos with no ground truth. "
            f"Use {' or '.join(usable_metrics(METRICS.names(), is_paired=False))}, or give them `role: test` "
            "and `hazy_only: true`.",
            ("objective", "metric"),
        )
    if isinstance(weights := sweep.objective.across, dict):
        for name in weights:
            if name not in sweep.validated_sources:
                kind = "source for the objective" if sweep.objective_photos else "training source"
                raise unknown(kind, name, sweep.validated_sources, ("objective", "across", name))
        if not any(weights.values()):
            raise InputError("every weight is 0. Give at least one source a weight.", ("objective", "across"))


def _check_image_sizes(sweep: Sweep, sources: Mapping[str, OpenSource]) -> None:
    for name, source in sources.items():
        with inside("sources", name):
            check_image_sizes(source.scored_pairs, sweep.resize, sweep.metric_names, "`resize`")
