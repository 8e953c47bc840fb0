"""Commands about datasets, shards and the cache."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

import sweeps
from data_shards.common.validation import validated
from data_shards.errors import InputError
from data_shards.ingest.options import ShardOptions
from sweeps.cli.arguments import Format, HazyOnly, flag, option
from sweeps.cli.output import print_json, print_table
from sweeps.cli.progress import reporting

if TYPE_CHECKING:
    from sweeps.commands.inspect import ShardSummary

MAX_SIZES = 4

app = typer.Typer()


@app.command()
def shard(
    source: Annotated[Path, typer.Argument(help="A dataset folder or zip as downloaded, or a CSV of pairs.")],
    out: Annotated[Path, typer.Argument(help="A new folder for the shards.")],
    hazy: Annotated[
        str | None, option("WHERE", "The hazy images: a folder in the dataset, or a glob.")
    ] = None,
    clear: Annotated[
        str | None, option("WHERE", "The clear images: a folder in the dataset, or a glob.")
    ] = None,
    val: Annotated[float | None, option("N", "Scenes for validation: a count, or a share below 1.")] = None,
    test: Annotated[float | None, option("N", "Scenes for testing: a count, or a share below 1.")] = None,
    splits: Annotated[
        str | None, option("CSV", "Your own split: a CSV with columns image and split.")
    ] = None,
    scenes: Annotated[
        str | None, option("RULE", "How images form scenes: folder, image or a regular expression.")
    ] = None,
    bit_depth: Annotated[
        int | None, option("BITS", "The bits in use in 16-bit, 32-bit or float files, such as 12.")
    ] = None,
    skip_bad: Annotated[bool, flag("--skip-bad", "Leave out unpaired and damaged images.")] = False,
    hazy_only: HazyOnly = False,
    haze: Annotated[
        str | None, option("DENSITIES", "Synthesise haze on clear photos: light,medium,dense.")
    ] = None,
    pattern: Annotated[
        str | None, option("NAME", "The synthetic haze: homogeneous (default) or patchy.")
    ] = None,
    copies: Annotated[int | None, option("N", "Synthetic versions of each photo (default 1).")] = None,
    seed: Annotated[int | None, option("N", "The synthetic haze's seed (default 0).")] = None,
    format: Format = "table",
) -> None:
    """Pack a dataset, as downloaded, into WebDataset shards."""
    synthesis = {"density": haze and haze.split(","), "pattern": pattern, "copies": copies, "seed": seed}
    written: dict[str, Any] = {"hazy": hazy, "clear": clear, "splits": splits, "skip_bad": skip_bad}
    written |= {"scenes": scenes, "bit_depth": bit_depth, "hazy_only": hazy_only}
    written |= {
        name: int(size) if size and size % 1 == 0 else size for name, size in [("val", val), ("test", test)]
    }
    written["haze"] = {name: value for name, value in synthesis.items() if value is not None} or None
    if written["haze"] and not haze:
        raise InputError("--pattern, --copies and --seed describe synthetic haze. Add --haze medium.")
    try:
        options = validated(ShardOptions, written)
    except InputError as error:
        flag = error.field[1] if error.field[1:2] not in [(), ("density",)] else error.field[0]
        raise InputError(f"--{str(flag).replace('_', '-')}: {error}") from None
    with reporting() as progress:
        summary = sweeps.shard(source, out, options, progress)
    _print_summary(summary, format)


@app.command()
def inspect(
    shards: Annotated[str, typer.Argument(help="A folder of shards, or an s3:// URL.")],
    pairs: Annotated[bool, flag("--pairs", "List every pair and its split.")] = False,
    sheet: Annotated[
        Path | None, option("PNG", "The contact sheet. By default it goes in the cache.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Read every shard and check its checksum.")] = True,
    format: Format = "table",
) -> None:
    """Describe and verify shards, and draw a contact sheet of their pairs."""
    with reporting() as progress:
        summary = sweeps.inspect(shards, sheet, verify, progress)
    if not pairs:
        _print_summary(summary, format)
    elif format == "json":
        print_json(summary.listing)
    else:
        rows = ([pair.hazy, pair.clear or "", pair.split] for pair in summary.listing)
        print_table(["hazy", "clear", "split"], rows, range(3))


def _print_summary(summary: "ShardSummary", format: str) -> None:
    if format == "json":
        print_json(summary.model_dump(exclude={"listing"}))
        return
    sizes = [f"{size} ({count:,})" for size, count in summary.sizes.items()]
    others = f" and {len(sizes) - MAX_SIZES} more" if len(sizes) > MAX_SIZES else ""
    kind = "pairs" if summary.paired else "photos"
    print(f"{summary.location}: {summary.pairs:,} {kind} in {summary.shards} shard(s)\n")
    rows = ([split, f"{count:,}", f"{summary.scenes[split]:,}"] for split, count in summary.splits.items())
    print_table(["split", kind, "scenes"], rows)
    print(f"\nSizes: {', '.join(sizes[:MAX_SIZES])}{others}")
    print(f"Space: {decimal(summary.bytes)} as shards, {decimal(summary.decoded_bytes)} decoded")
    print(f"Checksum: {summary.checksum}")
    for line in [*summary.notes, *([f"Contact sheet: {summary.sheet}"] if summary.sheet else [])]:
        print(line)


@app.command()
def cache(
    clear: Annotated[bool, flag("--clear", "Remove decoded images that are not in use.")] = False,
    shards: Annotated[bool, flag("--shards", "With --clear, also remove shards made on first use.")] = False,
    format: Format = "table",
) -> None:
    """Show or clear the decoded images and the shards made on first use."""
    report = sweeps.cache(clear, shards)
    if format == "json":
        print_json(report)
        return
    if clear:
        print(f"Freed {decimal(report.freed)}.")
    used = sum(entry.bytes for entry in report.entries)
    print(f"Decoded images in {report.folder}: {decimal(used)} of a budget of {decimal(report.budget)}")
    for entry in report.entries:
        when = "in use" if entry.in_use else f"last used {entry.last_used.astimezone():%Y-%m-%d %H:%M}"
        print(f"  {entry.name}  {decimal(entry.bytes)}, {when}")
    print(f"Shards in {report.shards_folder}: {decimal(sum(report.shards.values()))}")
    for name, size in report.shards.items():
        print(f"  {name}  {decimal(size)}")
