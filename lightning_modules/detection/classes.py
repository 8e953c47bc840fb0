"""Matching a set's class names with a detector's."""

import re
from collections.abc import Collection, Mapping

from data_shards.errors import InputError, unknown

# VOC's names, and those of some driving sets, as COCO has them.
SYNONYMS = {
    "aeroplane": "airplane",
    "bike": "bicycle",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "people": "person",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(
    annotated: Collection[str], labels: Collection[str], renames: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Map the dataset's `annotated` names, and the detector's `labels`, to the classes that both have.

    `renames` apply to both: `van: car` renames a dataset's class, and `truck: car` a detector's label.
    """
    known = {_usual(name) for name in (*annotated, *labels)}
    for old, new in renames.items():
        for name in (old, new):
            if _usual(name) not in known:
                raise unknown("class", name, sorted({*annotated, *labels}), ("classes", old))
    renamed = {_usual(old): _usual(new) for old, new in renames.items()}
    ours, theirs = (
        {name: renamed.get(_usual(name), _usual(name)) for name in sorted(names)}
        for names in (annotated, labels)
    )
    # A class keeps the set's own spelling, by preference one that was not renamed.
    spelling = {ours[name]: name for name in sorted(ours, key=lambda name: _usual(name) not in renamed)}
    shared = {key: name for key, name in spelling.items() if key in theirs.values()}
    if not shared:
        raise InputError(
            f"the detector knows none of the set's classes ({', '.join(list(ours)[:10])}). Match them with "
            f"--classes OLD=NEW, or `classes` in a sweep file. It knows {', '.join(list(theirs)[:100])}.",
            ("classes",),
        )
    ours, theirs = (
        {name: shared[key] for name, key in side.items() if key in shared} for side in (ours, theirs)
    )
    return ours, theirs


def _usual(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return SYNONYMS.get(plain, plain)
