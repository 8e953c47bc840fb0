"""The `hazesweep` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from cluster.common.errors import ClusterError
from data_shards.errors import InputError
from sweeps.cli import (
    cluster_commands,
    data_commands,
    model_commands,
    recommend_commands,
    result_commands,
    sweep_commands,
    sync_command,
    watch_commands,
)
from sweeps.errors import SweepStoppedError

app = typer.Typer(
    help="Find the mixture, augmentation, loss weights and grid size to train an image dehazer with.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    sweep_commands,
    cluster_commands,
    watch_commands,
    result_commands,
    recommend_commands,
    sync_command,
    data_commands,
    model_commands,
):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("hazesweep"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="hazesweep")
    except (InputError, ClusterError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except SweepStoppedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        # The cause may be a wrong path, but it may as well be a failing disk or network.
        print(f"error: a file or network operation failed: {error}", file=sys.stderr)
        sys.exit(2)
