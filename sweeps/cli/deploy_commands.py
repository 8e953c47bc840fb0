"""The `dehaze` and `export` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import sweeps
from sweeps.cli.arguments import Format
from sweeps.cli.model_commands import ModelOptions, Weights
from sweeps.cli.output import print_json
from sweeps.cli.progress import reporting

app = typer.Typer()

Model = Annotated[str, typer.Argument(help="A run folder, a checkpoint, an exported file or a model's name.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier outputs, but never an input.")]


@app.command()
def dehaze(
    model: Model,
    input: Annotated[Path, typer.Argument(help="An image, a video, or a folder of them.")],
    out: Annotated[Path, typer.Argument(help="A folder, or a file for one input.")],
    weights: Weights = None,
    overrides: ModelOptions = None,
    tile: Annotated[
        int | None,
        typer.Option(
            metavar="PIXELS", help="The largest side of a tile; 0 turns tiling off.", show_default="by memory"
        ),
    ] = None,
    side_by_side: Annotated[
        bool, typer.Option("--side-by-side", help="Also write input and output in one picture.")
    ] = False,
    maps: Annotated[bool, typer.Option("--maps", help="Also write depth and transmission maps.")] = False,
    classes: Annotated[
        bool, typer.Option("--classes", help="Also write a routed model's haze class for each image.")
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
    if format == "json":
        print_json(result)
    else:
        done, total = len(result.outputs), len(result.outputs) + len(result.failed)
        place = result.outputs[0].output if done == total == 1 else out
        print(f"Dehazed {done:,} of {total:,} into {place}.", *result.notes, sep="\n")
        if result.classes:
            print(f"The classes are in {result.classes}.")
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
    if format == "json":
        print_json(result)
        return
    for file in result.files.values():
        print(f"Wrote {file.path}. Its output differs from the original's by at most {file.difference:.2g}.")
    print(f"Wrote {result.card}, the model card.", *result.notes, sep="\n")
