"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(metavar: str, help: str, default: str | None = None) -> Any:
    """An option that takes a value. `default` tells the reader of the help what happens without it."""
    return typer.Option(metavar=metavar, help=help, show_default=default or False)


def flag(name: str, help: str) -> Any:
    """An option that takes no value, and has no `--no-` form."""
    return typer.Option(name, help=help)


def names(listed: list[str] | None) -> list[str]:
    """The values of a `NAME,...` option, which may also be repeated."""
    return [name for text in listed or () for name in text.replace(",", " ").split()]


SweepPath = Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep file.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.")]
Out = Annotated[Path | None, option("DIR", "The run folder.", default="runs/<name>")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a field of the sweep file, as in trial.steps=100."
    ),
]
Format = Annotated[Literal["table", "json"], typer.Option(help="With json, standard output holds only JSON.")]
HazyOnly = Annotated[bool, flag("--hazy-only", "The images are hazy photos with no ground truth.")]
