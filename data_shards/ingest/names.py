"""Splits file and folder names into words, and finds the side (hazy or clear) and split that they name."""

import functools
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from data_shards.storage.manifest import Split

Side = Literal["hazy", "clear", "depth", "other"]
Words = tuple[str, ...]

# In order of precedence: `NH-HAZE-GT` is clear, and `hazy_depth` is depth.
_SIDE_WORDS: dict[Side, str] = {
    "other": "trans transmission mask masks dehazed",
    "depth": "depth depths dmap",
    "clear": "gt gts clear clean ground truth groundtruth hazefree target targets reference lima",
    "hazy": "hazy haze hazed fog foggy in input inputs",
}
_SPLIT_WORDS: dict[Split, str] = {
    "train": "train training trainset its ots",
    "val": "val valid validation valset dev eval",
    "test": "test testing testset sots",
}
_SIDES = {side: frozenset(names.split()) for side, names in _SIDE_WORDS.items()}
_SPLITS = {word: split for split, names in _SPLIT_WORDS.items() for word in names.split()}
SIDE_WORDS = frozenset().union(*_SIDES.values())

_FIGURE_NAMES = (
    "figure figures fig figs assets doc docs teaser demo compare comparison vis visual visuals "
    "result results output outputs pred preds prediction predictions restored"
)
_MAP_NAMES = (
    "label labels seg segmentation semantic instance disp disparity normal normals edge edges sar radar"
)
FIGURE_WORDS = frozenset(_FIGURE_NAMES.split())
NOT_PHOTO_WORDS = FIGURE_WORDS | _SIDES["depth"] | _SIDES["other"] | frozenset(_MAP_NAMES.split())
"""These words only lower a candidate's rank, since some datasets call their ground truth `label`."""


def folded(name: str) -> str:
    """Normalise a name's letter case, accents and slashes for comparison."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


@functools.lru_cache(maxsize=2**17)
def words(name: str) -> Words:
    """Split into runs of letters, and numbers without zero padding. A decimal such as 0.08 is one word."""
    text = folded(re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", " ", name))
    text = re.sub(r"(?:haze|fog)[ _-]?free|(?<![a-z])(?:no|non)[ _-]?(?:haz[ey]|fog)", "hazefree", text)
    return tuple(re.findall(r"(?:0*(?=\d))?(\d+(?:\.\d+)*|[^\W\d_]+)", text))


def side_of(name: str) -> Side | None:
    found = words(name)
    return next((side for side, known in _SIDES.items() if not known.isdisjoint(found)), None)


def split_word(word: str) -> Split | None:
    return _SPLITS.get(word)


@functools.lru_cache(maxsize=1024)
def split_of(folder: str) -> Split | None:
    """The split that a folder's path names. The innermost plain word wins, then RESIDE's subset names."""
    found = [word for word in reversed(words(folder)) if word in _SPLITS]
    if found:
        return _SPLITS[min(found, key=lambda word: word in ("its", "ots", "sots"))]
    # Kaggle copies mark the training and test sets as NAME-T and NAME-V.
    letter = re.search(r"[^/][-_]([tv])(/|$)", folded(folder))
    return None if letter is None else "train" if letter[1] == "t" else "test"


def shared_folder(paths: Iterable[str]) -> str:
    """Return the deepest folder that contains all these files, with its final slash."""
    return "".join(posixpath.commonprefix(list(paths)).rpartition("/")[:2])


def some(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names for a message, and count the rest."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
