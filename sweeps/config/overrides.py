"""Sets a field of `trial` by its dotted path, expanding any shorthand along the way."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from data_shards.errors import FieldPath, InputError
from lightning_modules.jobs.schema import Options
from sweeps.config.mixtures import written_weights
from sweeps.config.model import Sweep

Expand = Callable[[FieldPath, Any], Any]
"""Expands the shorthand value at a path into the equivalent mapping."""

_PART = re.compile(
    r"""(
        (?:\.\.?/)* [^.:]+ \.(?i:py) : \w+  # nets/my_file.py:MyNet
        | (?: (?<=loss\.) | (?<=model\.) | (?<=augment\.) ) (?![\w.]+\.(?i:py):) [\w.]+ : \w+  # my.nn:Huber
        | [^.]*
    )\.""",
    re.VERBOSE,
)


def split_path(dotted: str) -> FieldPath:
    """Split `stages.1.lr` or `stages[1].lr` into ("stages", 1, "lr"). A plugin's name stays one part."""
    parts = _PART.findall(re.sub(r"\[(\d+)]", r".\1", dotted) + ".")
    if not all(parts):
        raise InputError(f"'{dotted}' is not a path. Write it like `loss.ssim`.")
    return tuple(
        int(part) if part.isdecimal() and parts[index - 1] in ("stages", "rows") else part
        for index, part in enumerate(parts)
    )


def trial_path(dotted: str) -> FieldPath:
    return split_path(dotted.removeprefix("trial."))


def refuse_if_stages_overrule(sweep: Sweep, path: FieldPath) -> None:
    stages = sweep.trial.stages
    if stages and all(stage.decides(path[0]) for stage in stages):
        last = max((n for n, stage in enumerate(stages) if path[0] in stage.model_fields_set), default=0)
        example = ".".join(map(str, ("stages", last, *path)))
        raise InputError(f"every stage sets its own {path[0]}, so this would change nothing. Set {example}.")


def put(tree: Any, path: FieldPath, value: Any, expand: Expand) -> None:
    for depth, key in enumerate(path):
        if isinstance(tree, list) and str(key).isdecimal():
            key = int(key)
        if isinstance(key, int) and not (isinstance(tree, list) and key < len(tree)):
            raise InputError(f"there is no item {key} here. Items count from 0.", path[: depth + 1])
        if not isinstance(key, int) and not isinstance(tree, dict):
            raise InputError(
                f"'{path[depth - 1]}' has no field '{key}'. Set it as a whole.", path[: depth + 1]
            )
        held = tree[int(key)] if isinstance(tree, list) else tree.get(key)
        if depth == len(path) - 1:
            tree[key] = copy.deepcopy(value)
        else:
            tree[key] = (
                {} if held is None else held if isinstance(held, dict) else expand(path[: depth + 1], held)
            )
            tree = tree[key]


def override_trial(sweep: Sweep, overrides: Mapping[FieldPath, Any]) -> Options:
    """The sweep's `trial` as plain data, with these fields set."""
    trial = sweep.trial.model_dump()
    # Set whole values before their parts, and the trial's values before the stages that inherit them.
    # An operation for all sources comes after one source's policy, which it adds to.
    sources = sweep.training_sources
    for path in sorted(overrides, key=lambda path: (path[0] == "stages", len(path), path[-1] not in sources)):
        _put_setting(trial, path, overrides[path], sources)
    return trial


def _put_setting(trial: Options, path: FieldPath, value: Any, sources: list[str]) -> None:
    section, inner = trial, path
    if path[0] == "stages" and len(path) > 2 and isinstance(path[1], int) and path[1] < len(trial["stages"]):
        section, inner = trial["stages"][path[1]], path[2:]
        if len(inner) > 1 and inner[0] in trial:
            section.setdefault(str(inner[0]), copy.deepcopy(trial[str(inner[0])]))

    def expand(at: FieldPath, held: Any) -> Any:
        match at[len(path) - len(inner) :]:
            case ("mixture",):
                return written_weights(held, sources)
            case ("loss",):
                return {held: 1}
            case ("loss", _):
                return {"weight": held}
            case ("model", *_) | ("optimizer",) | ("schedule",) if isinstance(held, str):
                return {"name": held}
            case ("augment", *_):
                return {"policy": held} if isinstance(held, str) else {"p": held}
        return held

    match inner:
        case ("augment", str(source), _, *_) if source in sources:
            # Changing one operation for one source must keep the rest of that source's policy.
            policies = section["augment"]
            policies = section["augment"] = policies if isinstance(policies, dict) else {"policy": policies}
            policies.setdefault(source, shared_policy(policies, sources))
        case ("augment", str(operation), *_) if operation not in sources and isinstance(
            section["augment"], dict
        ):
            policies = section["augment"]
            if isinstance(default := shared_policy(policies, sources), str):
                policies["policy"] = default
            for source in set(policies) & set(sources):
                _put_setting(
                    trial, (*path[: len(path) - len(inner)], "augment", source, *inner[1:]), value, sources
                )
        case ("loss", str(term)) if not isinstance(value, dict) and isinstance(section["loss"], dict):
            if isinstance(section["loss"].get(term), dict):
                put(section, (*inner, "weight"), value, expand)
                return
    put(trial, path, value, expand)


def shared_policy(augment: str | Options, sources: list[str]) -> str | Options:
    """The policy of the sources that `augment` does not name."""
    if isinstance(augment, str):
        return augment
    return {key: copy.deepcopy(value) for key, value in augment.items() if key not in sources} or "upright"
