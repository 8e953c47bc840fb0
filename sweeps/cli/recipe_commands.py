"""The command that writes a sweep file to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import sweeps
from data_shards.errors import InputError
from sweeps.cli.arguments import Format
from sweeps.cli.output import print_json, print_table
from sweeps.commands.init import recipes

app = typer.Typer()


@app.command()
def init(
    recipe: Annotated[str | None, typer.Argument(help="Leave it out to list the recipes.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write.", show_default="<recipe>.yaml")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A variant that takes minutes on a CPU.")] = False,
    source: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Where one of the recipe's datasets is.")
    ] = None,
    format: Format = "table",
) -> None:
    """Write a commented sweep file to start from."""
    if recipe is None and format == "json":
        print_json([{"name": name, "question": question} for name, question in recipes().items()])
    elif recipe is None:
        print_table(["recipe", "what it asks"], recipes().items(), (0, 1))
    else:
        path = sweeps.init(recipe, out, quick, dict(map(_name_and_path, source or ())))
        if format == "json":
            print_json({"file": path})
        else:
            print(f"Wrote {path}. Point its sources at your datasets, then:")
            print("  hazesweep check {0} && hazesweep run {0}".format(shlex.quote(str(path))))


def _name_and_path(assignment: str) -> tuple[str, str]:
    name, _, path = assignment.partition("=")
    if not path:
        raise InputError(f"--source {assignment}: write it as name=path, as in nh_haze=data/NH-HAZE.")
    return name, path
