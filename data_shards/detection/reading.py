"""Recognises a VOC or COCO dataset, and checks every file in it before a sweep starts."""

import hashlib
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_shards.common.progress import Progress
from data_shards.common.workers import in_parallel
from data_shards.detection.formats import read_coco, read_voc
from data_shards.detection.photos import Annotation, Photo
from data_shards.errors import InputError
from data_shards.images.bit_depth import decode_photo
from data_shards.images.decoding import Image
from data_shards.ingest.files import MAX_FILE_BYTES, File, Files, images_among, open_files, suffix
from data_shards.ingest.names import folded
from data_shards.storage.overlap import perceptual_hash, thumbnail

MAX_NAMED = 20


def is_detection_set(path: Path) -> bool:
    if not path.is_dir() and suffix(path.name) != ".zip":
        return suffix(path.name) == ".json" and path.is_file()
    with open_files(path) as files:
        return bool(_annotation_files(files))


def photo_folder(path: Path) -> Path:
    """Return the folder or zip that holds the photos of a dataset given as a folder, zip or COCO file."""
    if path.is_dir() or suffix(path.name) != ".json":
        return path
    folder = path.absolute().parent
    return folder.parent if folder.name.lower().startswith("annotation") else folder


def read_photos(path: Path, progress: Progress) -> tuple[list[Photo], list[str]]:
    """Return the annotated photos at `path` in path order, and notes on the images that were left out."""
    problems: list[str] = []
    with open_files(folder := photo_folder(path)) as files:
        listed = (
            _annotation_files(files) if folder == path else [path.absolute().relative_to(folder).as_posix()]
        )
        annotations = _annotations(path, files, listed, problems)
        matched = sorted(_matched(annotations, images_among(files), problems).items())
        photos: list[Photo] = []
        with in_parallel(lambda each: _photo_or_problem(files, *each), matched) as outcomes:
            for done, outcome in enumerate(outcomes, 1):
                if isinstance(outcome, Photo):
                    photos.append(outcome)
                else:
                    problems.append(outcome)
                progress("Reading annotated photos", done, len(matched))
    if problems:
        more = [f"  and {len(problems) - MAX_NAMED:,} more"] * (len(problems) > MAX_NAMED)
        heading = f"{path} has {len(problems):,} fault(s) as a detection set. Correct or remove these:"
        raise InputError("\n".join([heading, *problems[:MAX_NAMED], *more]))
    spare = len(images_among(files)) - len(photos)
    return photos, [f"{spare:,} image(s) have no annotation, and are left out."] * bool(spare)


def load_photo(files: Files, photo: Photo) -> Image:
    content = files[photo.path].read() if photo.path in files else b""
    if hashlib.sha256(content).hexdigest() != photo.sha256:
        raise InputError(f"{photo.path} has changed or gone since the detection set was read. Restore it.")
    return decode_photo(content)


def _annotation_files(files: Files) -> list[str]:
    """Return the VOC files if there are any, and otherwise the COCO files. Some copies of RTTS have both."""

    def holds(path: str, mark: bytes) -> bool:
        # Without its zero bytes, UTF-16 reads as ASCII.
        file = files[path]
        return 0 < file.size <= MAX_FILE_BYTES and mark in file.read().replace(b"\0", b"").lower()

    xml = sorted(path for path in files if suffix(path) == ".xml")
    # Every XML file in these folders is listed, so that a damaged one is reported and not skipped.
    folders = {posixpath.dirname(path) for path in xml if holds(path, b"<annotation")}
    return [path for path in xml if posixpath.dirname(path) in folders] or sorted(
        path for path in files if suffix(path) == ".json" and holds(path, b'"category_id"')
    )


def _annotations(path: Path, files: Files, listed: list[str], problems: list[str]) -> list[Annotation]:
    if not listed or listed[0] not in files:
        raise InputError(f"{path} holds no VOC .xml files and no COCO .json file. Give a set with boxes.")
    is_coco = suffix(listed[0]) == ".json"
    if is_coco and len(listed) > 1:
        raise InputError(f"{path} holds several COCO files: {', '.join(listed[:5])}. Give the path of one.")
    annotations = []
    for name in listed:
        with _collecting(problems, name):
            content = files[name].read()
            annotations += read_coco(name, content) if is_coco else [read_voc(name, content)]
    return annotations


def _matched(annotations: list[Annotation], images: list[str], problems: list[str]) -> dict[str, Annotation]:
    by_stem = defaultdict(list)
    for image in images:
        by_stem[_parts(image)[-1]].append(image)
    matched: dict[str, Annotation] = {}
    for annotation in annotations:
        with _collecting(problems, annotation.origin):
            name = next((name for name in annotation.names if _parts(name)[-1] in by_stem), None)
            if name is None:
                raise InputError(f"its photo, {next(filter(None, annotation.names[::-1]), '')}, is missing")
            fits = {image: _likeness(image, name, annotation.origin) for image in by_stem[_parts(name)[-1]]}
            best = [image for image, fit in fits.items() if fit == max(fits.values())]
            if len(best) > 1:
                raise InputError(
                    f"its photo could be {' or '.join(best[:3])}. To score pairs, run `hazesweep shard` first"
                )
            if matched.setdefault(best[0], annotation) is not annotation:
                raise InputError(f"{best[0]} is already described by {matched[best[0]].origin}")
    return matched


def _parts(path: str) -> list[str]:
    """Split a path into folders and stem. RTTS's annotations give its PNG photos other extensions."""
    return posixpath.splitext(folded(path))[0].split("/")


def _likeness(image: str, name: str, origin: str) -> tuple[int, bool, int, bool]:
    folders = Counter(_parts(image)[:-1])
    return (
        (folders & Counter(_parts(name)[:-1])).total(),
        # VOC keeps masks of the same names beside its photos.
        "jpegimages" in folders,
        sum(folder in folded(origin) for folder in folders),
        suffix(image) == suffix(name),
    )


def _photo_or_problem(files: Files, path: str, annotation: Annotation) -> Photo | str:
    try:
        return _photo(path, files[path], annotation)
    except InputError as error:
        return f"  {path}: {error}"


def _photo(path: str, file: File, annotation: Annotation) -> Photo:
    content = file.read()
    image = decode_photo(content)
    height, width = image.shape[:2]
    if all(annotation.size) and annotation.size != (width, height):
        stated = "{:g}x{:g}".format(*annotation.size)
        raise InputError(f"upright it is {width}x{height}, but {annotation.origin} is for {stated}")
    for box in annotation.boxes:
        if not box.name:
            raise InputError(f"a box in {annotation.origin} has no class name")
        has_area = max(0, -box.left) < box.width and max(0, -box.top) < box.height
        if not has_area or box.left >= width or box.top >= height:
            raise InputError(
                f"a box of {box.name!r:.40} in {annotation.origin} is empty, or outside the photo"
            )
    if annotation.boxes and all(max(b.left + b.width, b.top + b.height) <= 1.01 for b in annotation.boxes):
        raise InputError(f"the boxes in {annotation.origin} are fractions of the photo, not pixels")
    return Photo(
        path=path,
        sha256=hashlib.sha256(content).hexdigest(),
        perceptual_hash=perceptual_hash(thumbnail(image)),
        boxes=annotation.boxes,
    )


@contextmanager
def _collecting(problems: list[str], place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(f"  {place}: {error}")
