"""Reads the two kinds of CSV that a user may give: a list of pairs, and a list of splits."""

import posixpath
from collections import defaultdict
from pathlib import Path

from data_shards.common.csv_rows import read_rows
from data_shards.errors import InputError, unknown
from data_shards.ingest.files import images_among
from data_shards.ingest.layout import Candidate, Layout
from data_shards.ingest.names import SIDE_WORDS, folded, shared_folder, side_of, some, split_word, words
from data_shards.ingest.pairing import named_split
from data_shards.storage.manifest import SPLITS, Split

_PATH_WORDS = {"path", "file", "name", "filename", "filepath", "image", "img", "photo"}


def read_pairs(table: Path) -> Layout:
    """Read a CSV with hazy and clear paths relative to itself, and optional `split` and `scene` columns."""
    rows = read_rows(table)
    header = next((index for index, (_, cells) in enumerate(rows) if _names_sides(cells)), None)
    if header is None:
        raise InputError(f"{table} names no hazy and clear columns. Make its first line `hazy,clear`.")
    where, titles = rows[header]
    columns = [_column(title) for title in titles]
    for name in ("hazy", "clear", "split", "scene"):
        if columns.count(name) > 1:
            rivals = some(title for title in titles if _column(title) == name)
            raise InputError(f"{where}: {rivals} could each be the {name} column. Keep one.")
    # Without a header, the first row's paths say which side is which, and it is itself a pair.
    first = header if images_among(titles) else header + 1
    pairs: dict[str, Candidate] = {}
    for where, cells in rows[first:]:
        row = dict(zip(columns, cells, strict=False))
        if not (row.get("hazy") and row.get("clear")):
            raise InputError(f"{where}: a path is missing. Give both a hazy and a clear one.")
        split = _split(row.get("split", ""), where) if "split" in columns else None
        pair = Candidate(_path(row["hazy"]), _path(row["clear"]), split, row.get("scene", ""))
        if pairs.setdefault(pair.hazy, pair) != pair:
            raise InputError(f"{where}: {pair.hazy} is listed earlier with other values. Keep one row.")
    if not pairs:
        raise InputError(f"{table} lists no pairs. Add one row for each.")
    wrapper = shared_folder(path for pair in pairs.values() for path in (pair.hazy, pair.clear))
    candidates = [
        pair._replace(split=pair.split or named_split(wrapper, pair.hazy, pair.clear))
        for pair in sorted(pairs.values())
    ]
    notes = [f"Took {len(candidates)} pairs from {table.name}."]
    if ignored := [title for title, column in zip(titles, columns, strict=True) if title and not column]:
        notes.append(f"Ignored its columns {some(ignored)}: only hazy, clear, split and scene are read.")
    return Layout(candidates, notes=notes, splits_from=table.name if "split" in columns else "")


def apply_splits(table: Path, layout: Layout) -> None:
    """Set each pair's split from the CSV `table`. A pair that it does not list gets None."""
    rows = read_rows(table)
    header = next((index for index, (_, cells) in enumerate(rows) if "split" in map(_column, cells)), None)
    if header is None or len(rows[header][1]) < 2:
        raise InputError(f"{table} names no split column. Make its first line `image,split`.")
    titles = rows[header][1]
    split_column = [_column(title) for title in titles].index("split")
    by_ending = defaultdict(list)
    for pair in layout.candidates:
        for ending in {*_endings(pair.hazy), *_endings(pair.clear)}:
            by_ending[ending].append(pair)
    unpaired = {ending for path in layout.problems for ending in _endings(path)}
    splits: dict[Candidate, Split] = {}
    for where, cells in rows[header + (split_word(folded(titles[split_column])) is None) :]:
        name = next(iter(images_among(cells)), None)
        if name is None:
            raise InputError(f"{where}: no cell names an image. Give its path, with the extension.")
        split = _split("".join(cells[split_column : split_column + 1]), where)
        found = by_ending[folded(_path(name))]
        if not found and folded(_path(name)) not in unpaired:
            raise InputError(f"{where}: the dataset has no {name}. Give a path inside the dataset.")
        if len({pair.clear for pair in found}) > 1:
            raise InputError(
                f"{where}: {name} could mean {some(pair.hazy for pair in found)}. Add its folder."
            )
        for pair in found:
            if splits.setdefault(pair, split) != split:
                raise InputError(f"{where}: {pair.hazy} is already in {splits[pair]}. Keep one row.")
    if not splits:
        raise InputError(f"{table} lists no images. Add a row for each one to hold out.")
    layout.candidates = [pair._replace(split=splits.get(pair)) for pair in layout.candidates]
    layout.splits_from = table.name


def _column(title: str) -> str | None:
    """What a column holds, from its title, or from its first value where there is no header."""
    if images_among([title]):
        *folders, name = _path(title).split("/")
        return next(filter(None, map(side_of, [*folders[-1:], name, *reversed(folders)])), None)
    found = set(words(title))
    if found & {"split", "subset", "set", "phase", "partition"} or split_word(folded(title)):
        return "split"
    if found <= {"scene", "id", "name"} and "scene" in found:
        return "scene"
    return side_of(title) if found <= SIDE_WORDS | _PATH_WORDS else None


def _names_sides(cells: list[str]) -> bool:
    return {"hazy", "clear"} <= set(map(_column, cells))


def _split(cell: str, where: str) -> Split:
    if split := split_word(folded(cell)):
        return split
    raise InputError(f"{where}: {unknown('split', cell, SPLITS)}")


def _path(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def _endings(path: str) -> list[str]:
    parts = folded(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
