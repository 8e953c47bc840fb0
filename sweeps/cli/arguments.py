"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

SweepPath = Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep file.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/<name>")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a field of the sweep file, as in trial.steps=100."
    ),
]
Format = Annotated[Literal["table", "json"], typer.Option(help="With json, standard output holds only JSON.")]
