import inspect

from pydantic import BaseModel

from lightning_modules.complexity import count_macs
from lightning_modules.jobs.schema import Options
from lightning_modules.networks import NETWORKS


class ModelSummary(BaseModel):
    name: str
    description: str
    parameters: int
    macs: int | None
    """Multiply-accumulates for one 256 x 256 image."""
    parts: list[str]
    """The parts that are trained, in order. Empty for a model that needs no training."""
    options: Options


def models(macs: bool = False) -> list[ModelSummary]:
    """List every built-in dehazer at its default options. `macs` also counts multiply-accumulates."""
    summaries = []
    for name in NETWORKS.names():
        dehazer = NETWORKS.build(name)
        summaries.append(
            ModelSummary(
                name=name,
                description=(inspect.getdoc(NETWORKS[name]) or "").splitlines()[0],
                parameters=dehazer.parameter_count(),
                macs=count_macs(dehazer) if macs else None,
                parts=list(dehazer.parts()),
                options=NETWORKS.resolve(name, {}),
            )
        )
    return summaries
