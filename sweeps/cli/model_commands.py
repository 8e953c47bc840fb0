"""Commands that list, score, run and export dehazers."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import sweeps
from data_shards.errors import InputError
from lightning_modules.detection import DEFAULT_CONFIDENCE, DEFAULT_DETECTOR
from sweeps.cli.arguments import Format, HazyOnly, flag, names, option
from sweeps.cli.evaluation_view import print_evaluation
from sweeps.cli.output import print_json, print_result, print_table
from sweeps.cli.progress import reporting
from sweeps.common.text import setting

app = typer.Typer()

Weights = Annotated[Path | None, option("FILE", "Weights for a model that is given by name.")]
ModelOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="An option of the model, as in strength=0.8."),
]
Model = Annotated[str, typer.Argument(help="A run folder, a checkpoint, an exported file or a model's name.")]
Overwrite = Annotated[bool, flag("--overwrite", "Replace earlier outputs, but never an input.")]


@app.command()
def models(
    macs: Annotated[bool, flag("--macs", "Also count multiply-accumulates at 256x256.")] = False,
    format: Format = "table",
) -> None:
    """List the built-in dehazers, with their options and sizes."""
    summaries = sweeps.models(macs)
    if format == "json":
        print_json(summaries)
        return
    rows = []
    for model in summaries:
        about = f"{model.description}\n{setting(model.options) if model.options else ''}".strip()
        cost = [] if model.macs is None else [f"{model.macs / 1e9:.2f}"]
        rows.append([model.name, about, f"{model.parameters:,}", *cost])
    print_table(["name", "what it is, and its options", "parameters", *["GMACs"] * macs], rows, (0, 1))


@app.command()
def evaluate(
    model: Annotated[
        str, typer.Argument(help="A run folder, a checkpoint, a model's name, or a folder of outputs.")
    ],
    data: Annotated[
        str,
        typer.Argument(help="Shards, a raw dataset, a run folder for all its sources, or a VOC or COCO set."),
    ],
    split: Annotated[
        Literal["test", "val", "all"] | None,
        typer.Option(help="The images to score.", show_default="test; all of hazy photos, VOC or COCO"),
    ] = None,
    metrics: Annotated[list[str] | None, option("NAME,...", "Metrics besides PSNR and SSIM.")] = None,
    weights: Weights = None,
    overrides: ModelOptions = None,
    resize: Annotated[
        int | None, option("PIXELS", "The longest side; 0 is full size.", default="as in training")
    ] = None,
    csv: Annotated[Path | None, option("FILE", "Write each image's scores here.")] = None,
    add: Annotated[str | None, option("NAME", "Add a row to the leaderboard of the run in DATA.")] = None,
    hazy_only: HazyOnly = False,
    detector: Annotated[
        str | None, option("NAME", "A Hugging Face or torchvision detector.", default=DEFAULT_DETECTOR)
    ] = None,
    classes: Annotated[list[str] | None, option("OLD=NEW,...", "Rename detection classes.")] = None,
    confidence: Annotated[
        float | None,
        typer.Option(
            help="The threshold for precision, recall and F1.", show_default=str(DEFAULT_CONFIDENCE)
        ),
    ] = None,
    pictures: Annotated[Path | None, option("DIR", "Draw each photo's boxes here.")] = None,
    format: Format = "table",
) -> None:
    """Score a dehazer, or some other method's outputs, on pairs, on hazy photos, or with a detector."""
    with reporting() as progress:
        evaluation = sweeps.evaluate(
            model,
            data,
            split=split,
            metrics=names(metrics),
            weights=weights,
            overrides=overrides or (),
            resize=resize,
            csv=csv,
            add=add,
            hazy_only=hazy_only,
            detector=detector,
            classes=_renames(classes) if classes else None,
            confidence=confidence,
            pictures=pictures,
            progress=progress,
        )
    print_evaluation(evaluation, format)


def _renames(listed: list[str]) -> dict[str, str]:
    pairs = [each.split("=") for text in listed for each in text.split(",") if each.strip()]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("--classes: write each as old=new, as in --classes van=car,rider=person.")
    return {old.strip(): new.strip() for old, new in pairs}


@app.command()
def dehaze(
    model: Model,
    input: Annotated[Path, typer.Argument(help="An image, a video, or a folder of them.")],
    out: Annotated[Path, typer.Argument(help="A folder, or a file for one input.")],
    weights: Weights = None,
    overrides: ModelOptions = None,
    tile: Annotated[
        int | None, option("PIXELS", "The largest side of a tile; 0 turns tiling off.", default="by memory")
    ] = None,
    side_by_side: Annotated[
        bool, flag("--side-by-side", "Also write input and output in one picture.")
    ] = False,
    maps: Annotated[bool, flag("--maps", "Also write depth and transmission maps.")] = False,
    classes: Annotated[
        bool, flag("--classes", "Also write a routed model's haze class for each image.")
    ] = False,
    overwrite: Overwrite = False,
    format: Format = "table",
) -> None:
    """Dehaze an image, a video or a folder."""
    with reporting() as progress:
        result = sweeps.dehaze(
            model,
            input,
            out,
            weights=weights,
            overrides=overrides or (),
            tile=tile,
            side_by_side=side_by_side,
            maps=maps,
            classes=classes,
            overwrite=overwrite,
            progress=progress,
        )
    done, total = len(result.outputs), len(result.outputs) + len(result.failed)
    place = result.outputs[0].output if done == total == 1 else out
    table = [f"The classes are in {result.classes}."] if result.classes else []
    print_result(result, format, f"Dehazed {done:,} of {total:,} into {place}.", *result.notes, *table)
    for failure in result.failed:
        print(f"error: {failure.input} was not dehazed: {failure.reason}.", file=sys.stderr)
    if result.failed:
        raise typer.Exit(1 if result.outputs else 2)


@app.command()
def export(
    model: Model,
    out: Annotated[Path, typer.Argument(help="A folder for both formats, or a .onnx or .safetensors file.")],
    weights: Weights = None,
    overrides: ModelOptions = None,
    overwrite: Overwrite = False,
    format: Format = "table",
) -> None:
    """Write a dehazer as ONNX and safetensors, each checked against the original, with a model card."""
    with reporting():
        result = sweeps.export(model, out, weights=weights, overrides=overrides or (), overwrite=overwrite)
    written = [
        f"Wrote {file.path}. Its output differs from the original's by at most {file.difference:.2g}."
        for file in result.files.values()
    ]
    print_result(result, format, *written, f"Wrote {result.card}, the model card.", *result.notes)
