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
    """What is trained, in order. Empty if nothing is."""
    options: Options


def models(macs: bool = False) -> list[ModelSummary]:
    """Every dehazer at its default options. Counting `macs` takes a while longer."""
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
