"""Builds a dehazer from its description in a sweep file or a checkpoint."""

from collections.abc import Mapping
from typing import Any

from data_shards.errors import InputError, inside
from lightning_modules.dehazer import Dehazer
from lightning_modules.jobs.schema import Options
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.chain import Chain

LINKS = ("before", "after")


def resolve_model(written: str | Mapping[str, Any]) -> Options:
    """Validate a model's name or mapping and fill in every default, so that equal models compare equal."""
    options: Options = {"name": written} if isinstance(written, str) else dict(written)
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise InputError("a model needs a name. Write it as {name: ffa_net, blocks: 19}.", ("name",))
    with inside("name"):
        NETWORKS[name]
    links = {}
    for link in LINKS:
        if (enhancer := options.pop(link, "none")) not in ("none", "identity", None):
            with inside(link):
                links[link] = _resolve_enhancer(enhancer)
    return {"name": name, **NETWORKS.resolve(name, options), **links}


def _resolve_enhancer(written: object) -> Options:
    if not isinstance(written, str | Mapping):
        raise InputError("this must name an enhancer, as in `clahe` or {name: dcp}.")
    enhancer = resolve_model(written)
    if build_model(enhancer).parts():
        raise InputError(f"{enhancer['name']} needs training. Chain an enhancer, such as clahe or dcp.")
    return enhancer


def build_model(description: Mapping[str, Any]) -> Dehazer:
    """Build a dehazer with freshly initialised weights, from a `description` that `resolve_model` made."""
    options = dict(description)
    before, after = (build_model(options.pop(link)) if link in options else None for link in LINKS)
    network = NETWORKS.build(options.pop("name"), options)
    return network if before is None and after is None else Chain(before, network, after)
