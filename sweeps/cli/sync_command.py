"""The command that mirrors a run to W&B or TensorBoard afterwards."""

import shlex
from typing import Annotated, Literal

import typer

import sweeps
from data_shards.errors import InputError
from sweeps.cli.arguments import Format, RunPath, flag
from sweeps.cli.output import print_result
from sweeps.cli.progress import reporting

app = typer.Typer()


@app.command()
def sync(
    run: RunPath,
    to: Annotated[Literal["wandb", "tensorboard"], typer.Option(help="The mirror to write.")] = "wandb",
    project: Annotated[str | None, typer.Option(help="The W&B project.", show_default="the sweep's")] = None,
    entity: Annotated[
        str | None, typer.Option(help="The W&B team or user.", show_default="the sweep's")
    ] = None,
    upload_winner: Annotated[
        bool, flag("--upload-winner", "Send the best checkpoint to W&B, as an artifact.")
    ] = False,
    upload_images: Annotated[
        bool, flag("--upload-images", "Send the sample pictures of your validation images to W&B.")
    ] = False,
    format: Format = "table",
) -> None:
    """Mirror a run to W&B or TensorBoard afterwards. It is safe to repeat."""
    if to == "tensorboard":
        if project or entity or upload_winner or upload_images:
            raise InputError("--project, --entity and the --upload options are only for W&B. Leave them out.")
        with reporting() as progress:
            written = sweeps.sync_tensorboard(run, progress)
        command = shlex.join(["tensorboard", "--logdir", str(written.folder)])
        print_result(written, format, f"{written.runs} run(s) are ready. Open them with: {command}")
        return
    with reporting() as progress:
        synced = sweeps.sync(run, project, entity, upload_winner, progress, upload_images)
    line = f"{synced.runs} runs are in project {synced.project}, group {synced.group}."
    if synced.mode == "offline":
        line = (
            f"Nothing was sent, because W&B is set to offline. {synced.runs} runs are in {run / 'wandb'}. "
            "To send them, unset WANDB_MODE or run `wandb online`, and run this again."
        )
    print_result(synced, format, line)
