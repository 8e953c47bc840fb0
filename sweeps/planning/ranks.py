"""Checks that every trial of a sweep can be trained by several ranks."""

from data_shards.errors import InputError
from lightning_modules.networks.building import build_model
from sweeps.config.model import Sweep
from sweeps.search.base import Search


def check_ranks(sweep: Sweep, search: Search, ranks: int) -> None:
    if ranks == 1:
        return
    for path, values in sweep.space.items():
        if path.rpartition(".")[2] == "batch":
            if not isinstance(values, list):
                raise InputError(
                    f"a range has batch sizes that {ranks} ranks cannot split. List multiples of {ranks}.",
                    ("space", path),
                )
            for batch in values:
                _check_batch(batch, ranks, ("space", path))
    for example in search.examples:
        for stage in example.settings.stages:
            _check_batch(stage.batch, ranks, ("trial", "batch"))
    for model in {str(each.settings.model): each.settings.model for each in search.examples}.values():
        for part in build_model(model).parts().values():
            if not part.suits_several_ranks:
                raise InputError(
                    f"{model['name']} needs {part.method.partition('_')[0]} training here, which runs on one "
                    "device only. Give each trial one GPU or worker in `resources`, or sweep it separately.",
                    ("trial", "model"),
                )


def _check_batch(batch: int, ranks: int, field: tuple[str, ...]) -> None:
    if batch % ranks:
        raise InputError(
            f"a batch of {batch} cannot be shared evenly by {ranks} ranks. "
            f"Make it a multiple of {ranks}, or change `resources`.",
            field,
        )
