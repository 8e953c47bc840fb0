"""Commands about dehazers."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import sweeps
from data_shards.errors import InputError
from lightning_modules.detection import DEFAULT_CONFIDENCE, DEFAULT_DETECTOR
from sweeps.cli.arguments import Format
from sweeps.cli.output import print_json, print_table
from sweeps.cli.progress import reporting
from sweeps.common.text import setting

app = typer.Typer()

Weights = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Weights for a model that is given by name.")
]
ModelOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="An option of the model, as in strength=0.8."),
]


@app.command()
def models(
    macs: Annotated[bool, typer.Option("--macs", help="Also count multiply-accumulates at 256x256.")] = False,
    format: Format = "table",
) -> None:
    """List the built-in dehazers, with their options and sizes."""
    summaries = sweeps.models(macs)
    if format == "json":
        print_json(summaries)
        return
    rows = (
        [
            model.name,
            f"{model.description}\n{setting(model.options) if model.options else ''}".strip(),
            f"{model.parameters:,}",
            *([] if model.macs is None else [f"{model.macs / 1e9:.2f}"]),
        ]
        for model in summaries
    )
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
        typer.Option(help="The images to score.", show_default="test; all of a VOC or COCO set"),
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Metrics besides PSNR and SSIM.")
    ] = None,
    weights: Weights = None,
    overrides: ModelOptions = None,
    resize: Annotated[
        int | None,
        typer.Option(
            metavar="PIXELS", help="The longest side; 0 is full size.", show_default="as in training"
        ),
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each image's scores here.")] = None,
    add: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add a row to the leaderboard of the run in DATA.")
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A Hugging Face or torchvision detector.", show_default=DEFAULT_DETECTOR
        ),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW,...", help="Rename detection classes.")
    ] = None,
    confidence: Annotated[
        float | None,
        typer.Option(
            help="The threshold for precision, recall and F1.", show_default=str(DEFAULT_CONFIDENCE)
        ),
    ] = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw each photo's boxes here.")
    ] = None,
    format: Format = "table",
) -> None:
    """Score a dehazer, or some other method's outputs, on held-out pairs or by what a detector finds."""
    from sweeps.cli.evaluation_view import print_evaluation

    with reporting() as progress:
        evaluation = sweeps.evaluate(
            model,
            data,
            split=split,
            metrics=[name for listed in metrics or () for name in listed.replace(",", " ").split()],
            weights=weights,
            overrides=overrides or (),
            resize=resize,
            csv=csv,
            add=add,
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
