import hashlib
import io
from pathlib import Path

from ruamel.yaml import YAML

from data_shards.common.files import replacing
from data_shards.common.validation import validated
from data_shards.errors import InputError, unknown
from lightning_modules.jobs.detection_task import DETECTION_METRICS
from sweeps.analysis.objective import needs_no_reference, validated_sources
from sweeps.analysis.peers import Peers
from sweeps.analysis.recommendation import Recommendation
from sweeps.analysis.recommending import recommend_run
from sweeps.common.paths import FINAL_PREFIX, PathLike
from sweeps.config.mixtures import resolve_mixture
from sweeps.config.model import Objective, Sweep
from sweeps.config.overrides import override_trial, trial_path
from sweeps.record.entries import Finalists
from sweeps.record.record import Record, read_record
from sweeps.record.weights_copy import weights_copy


def recommend(
    run: PathLike,
    metric: str | None = None,
    across: str | dict[str, float] | None = None,
    tolerance: float | None = None,
) -> Recommendation:
    """Recommend a mixture from the run folder `run`, and write a sweep file there for the final training.

    `metric` and `across` (`mean`, `worst`, a source, a ratio or weights) replace those of the objective,
    and so does `tolerance`, the `at_risk` within which the answer is decided.
    """
    record = read_record(run)
    if not record.header.is_validated:
        raise InputError(f"{run} has `train_on: all`, so it has no validation scores. Name the search's run.")
    objective = _objective(record, metric, across)
    if (objective.metric, objective.across) != (
        record.header.objective.metric,
        record.header.objective.across,
    ):
        # The finalists were picked for another objective, so only the search's own seeds may rank.
        record.finalists = Finalists(numbers=[], seeds=[])
    if objective.metric == record.header.objective.metric:
        tolerance = tolerance or record.header.objective.tolerance
    objective = objective.model_copy(update={"tolerance": tolerance})
    record.header = record.header.model_copy(update={"objective": objective})
    peers = Peers(record)
    recommendation = recommend_run(peers)
    try:
        recommendation.sweep_file = str(_write_final_sweep(peers, recommendation))
    except OSError as error:
        # A read-only run folder still gets its recommendation.
        recommendation.notes.append(
            f"The sweep file for the final training could not be written in {record.folder}: "
            f"{error.strerror}. Fix that, and run `hazesweep recommend` again."
        )
    return recommendation


def _objective(record: Record, metric: str | None, across: str | dict[str, float] | None) -> Objective:
    header = record.header
    known = [*header.protocol.metrics, *(DETECTION_METRICS if header.protocol.detection else ())]
    if metric is not None and metric not in known:
        raise unknown("metric in this run", metric, known)
    if (metric or header.objective.metric) in DETECTION_METRICS:
        if across not in (None, "mean"):
            raise InputError("a detection metric is not scored per source. Leave out --across.")
        across = "mean"
    chosen = header.objective.model_copy(update={"metric": metric or header.objective.metric})
    usable = validated_sources(header.model_copy(update={"objective": chosen}))
    weights = across or header.objective.across
    if isinstance(weights, dict) and across is None and (photos := weights.keys() - usable):
        raise InputError(f"{metric} cannot score the hazy photos of {min(photos)}. Add --across mean.")
    if across not in (None, "mean", "worst"):
        sizes = dict.fromkeys(usable, 1)
        try:
            across = resolve_mixture(across, sizes, steps=1)[0]
        except InputError as error:
            raise InputError(f"--across: {error}") from None
    return validated(
        Objective, {"metric": metric or header.objective.metric, "across": across or header.objective.across}
    )


def _write_final_sweep(peers: Peers, recommendation: Recommendation) -> Path:
    record = peers.record
    sweep = Sweep.model_validate(record.header.sweep)
    leader = record.configurations[peers.reference].configuration
    overrides = {trial_path(path): value for path, value in recommendation.params.items()}
    weights = weights_copy(record.folder.resolve(), leader.settings.weights_sha256) or leader.weights
    trial = override_trial(sweep, overrides) | {
        "model": leader.settings.model,
        "weights": weights and str(weights),
    }
    final = sweep.model_dump(
        mode="json",
        include={"sources", "metrics", "detection", "resize", "resources", "wandb"},
        exclude_defaults=True,
    )
    if not needs_no_reference(record.header):  # Such an objective cannot score hazy photos.
        for name in sweep.objective_photos:
            final["sources"][name]["role"] = "test"
    text = io.StringIO("# The recommended settings. `hazesweep train` on this file trains them once.\n")
    text.seek(0, io.SEEK_END)
    text.write("# `train_on: all` trains on the validation scenes too. Remove it to get validation scores.\n")
    if record.header.code:
        text.write("# While this file is in the run folder, it uses the copy of your own code in code/.\n")
    YAML().dump(
        {
            "name": f"{sweep.name[:90]}-final",
            **final,
            "train_on": "all",
            "trial": trial,
            "objective": record.header.objective.model_dump(),
        },
        text,
    )
    # Named by its contents, so that a file the user has since edited is never replaced.
    content = text.getvalue().encode()
    path = record.folder / f"{FINAL_PREFIX}{hashlib.sha256(content).hexdigest()[:6]}.yaml"
    if not (path.exists() and path.stat().st_size):
        with replacing(path) as file:
            file.write(content)
    return path
