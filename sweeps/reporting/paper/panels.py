"""Makes and scores each method's version of a figure's images. This module imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from data_shards.common.plugins.code import Code, using
from data_shards.errors import InputError
from data_shards.images.decoding import Image
from data_shards.storage.pairs import PairReader
from lightning_modules.hardware.devices import CPU, best_device
from lightning_modules.scoring.sources import as_tensor, evaluating
from lightning_modules.scoring.tile_choice import TileChoice
from lightning_modules.tensors import to_image
from lightning_modules.weights.checkpoints import load_dehazer
from sweeps.analysis.contenders import Contender
from sweeps.analysis.means import Split
from sweeps.analysis.unscored import counted_trials
from sweeps.evaluation.outputs import read_outputs
from sweeps.record.code_copy import has_plugin_model, row_code
from sweeps.reporting.paper.scenes import Scene

Scorer = Callable[[Tensor, Tensor | None], dict[str, float]]


@dataclass
class Panel:
    image: Image
    scores: dict[str, float]


def row_checkpoint(row: Contender, split: Split, run_code: bool) -> Path:
    """The checkpoint of the row's first seed. Taking its best seed would flatter it."""
    record = row.record
    if row.configuration.is_outputs:
        raise InputError(
            f"{row.label} was added from a folder of outputs, which the run does not keep. "
            "Name that folder instead, as in --row FOLDER=NAME."
        )
    if has_plugin_model(record, row.number) and not run_code:
        raise InputError(
            f"{row.label} needs your own code. Add --run-code to run the run folder's copy of it."
        )
    # Other folds train on the images that fold 0 validates on.
    trials = [trial for trial in counted_trials(record, row.number) if split == "test" or not trial.fold]
    if not trials:
        raise InputError(f"{row.label} was trained on these validation images. Use --split test.")
    if not (checkpoint := record.checkpoint(trials[0])).is_file():
        raise InputError(f"{checkpoint}, the checkpoint of {row.label}, is missing. Restore it.")
    return checkpoint


def model_panels(row: Contender, checkpoint: Path, scenes: Sequence[Scene], score: Scorer) -> list[Panel]:
    """The model sees each image at the size, and in the tiles, in which the run scored it."""
    device, record = best_device(), row.record
    with using(row_code(record, row.number) if has_plugin_model(record, row.number) else Code()):
        dehazer = load_dehazer(checkpoint).to(device)

        def panel(scene: Scene) -> Panel:
            choice = TileChoice(dehazer, {scene.source: scene.hazy.shape[:2]}, device, record.tiles)

            def dehaze() -> Tensor:
                with choice.dehazer_for(scene.source) as tiled:
                    output: Tensor = tiled(as_tensor(scene.hazy, device))
                    return output

            output = choice.retrying(dehaze).cpu()
            return Panel(to_image(output[0]), score(output, _truth(scene)))

        with evaluating(dehazer):
            return list(map(panel, scenes))


def folder_panels(
    folder: Path, readers: Mapping[str, PairReader], scenes: Sequence[Scene], score: Scorer
) -> list[Panel]:
    wanted = list(dict.fromkeys((scene.source, scene.index) for scene in scenes))
    outputs = {key: output for key, output, _ in read_outputs(folder, readers, wanted)}
    return [image_panel(outputs[scene.source, scene.index], scene, score) for scene in scenes]


def image_panel(image: Image, scene: Scene, score: Scorer) -> Panel:
    return Panel(image, score(as_tensor(image, CPU), _truth(scene)))


def _truth(scene: Scene) -> Tensor | None:
    return None if scene.clear is None else as_tensor(scene.clear, CPU)
