import json
import os
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from data_shards.common.files import replacing
from data_shards.errors import InputError, unknown
from sweeps.common.paths import PathLike

_FOLDER = resources.files("sweeps") / "recipes"


def recipes() -> dict[str, str]:
    """Each recipe's name, and the question that its first line asks."""
    return {
        file.name.removesuffix(".yaml"): file.read_text("utf-8").splitlines()[0].removeprefix("# ")
        for file in sorted(_FOLDER.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".yaml")
    }


def init(
    recipe: str,
    out: PathLike | None = None,
    quick: bool = False,
    sources: Mapping[str, PathLike] | None = None,
) -> Path:
    """Write `recipe` as a commented sweep file at `out`, by default `<recipe>.yaml`, and return its path.

    `quick` picks a variant that takes minutes on a CPU. `sources` maps the recipe's source names to paths.
    """
    if recipe not in recipes():
        raise unknown("recipe", recipe, recipes())
    path, sections = Path(out or f"{recipe}.yaml"), _sections(recipe, quick)
    for name, location in (sources or {}).items():
        sections["sources"] = _with_path(sections["sources"], name, _seen_from(path, str(location)))
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and was left alone. Name another with --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(("\n\n".join(sections.values()) + "\n").encode())
    return path


def _sections(recipe: str, quick: bool) -> dict[str, str]:
    """The recipe's paragraphs by their top-level key. They are handled as text, to keep the comments."""
    full, changes = re.split(r"^---.*$", (_FOLDER / f"{recipe}.yaml").read_text("utf-8"), flags=re.M)
    heading, *paragraphs = full.strip().split("\n\n") + (changes.strip().split("\n\n") if quick else [])
    return {"": heading, **{re.findall(r"^(\w+):", text, re.M)[0]: text for text in paragraphs}}


def _with_path(section: str, name: str, location: str) -> str:
    lines = {line[1]: line for line in re.finditer(r"^  (\w+): (?:\{path: )?([^\s,}]+)", section, re.M)}
    if name not in lines:
        raise unknown("source", name, lines)
    start, end = lines[name].span(2)
    return section[:start] + json.dumps(location, ensure_ascii=False) + section[end:]


def _seen_from(file: Path, location: str) -> str:
    """A path is typed relative to the working folder, but read relative to the sweep file."""
    if "://" in location or file.parent.resolve() == Path.cwd():
        return location
    return str(Path(location).expanduser().absolute())
