"""Parses Pascal VOC and COCO annotation files."""

import json
import math
from xml.etree import ElementTree

from pydantic import BaseModel, FiniteFloat, ValidationError

from data_shards.detection.photos import Annotation, Box
from data_shards.errors import InputError


def read_voc(path: str, content: bytes) -> Annotation:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"it is not readable XML ({error})") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"it holds <{root.tag}>, not <annotation>")
    width, height = (_number(root, tag) if _text(root, tag) else 0 for tag in ("size/width", "size/height"))
    # The XML file's own name comes first, because renaming files leaves `filename` out of date.
    names = [path, _text(root, "filename")]
    return Annotation(path, names, (width, height), [_box(each) for each in root.findall("object")])


def _box(element: ElementTree.Element) -> Box:
    left, top, right, bottom = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    is_difficult = _text(element, "difficult").lower() in ("1", "true")
    # VOC counts pixels from 1, and includes both ends.
    return Box(_text(element, "name"), left - 1, top - 1, right - left + 1, bottom - top + 1, is_difficult)


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _number(element: ElementTree.Element, tag: str) -> float:
    try:
        number = float(_text(element, tag))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{tag} is {_text(element, tag)!r:.40}, which is not a number like 12 or 12.5")
    return number


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat = 0
    height: FiniteFloat = 0


class _Category(BaseModel):
    id: int | str
    name: str


class _Object(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False
    ignore: bool = False


class _File(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object]


def read_coco(path: str, content: bytes) -> list[Annotation]:
    try:
        file = _File.model_validate(json.loads(content))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not readable JSON ({error})") from None
    names = {str(category.id): category.name.strip() for category in file.categories}
    found = {}
    for entry in file.images:
        origin, size = f"{path}, image {entry.id}", (entry.width, entry.height)
        found[str(entry.id)] = Annotation(origin, [entry.file_name], size, [])
    if len(found) < len(file.images) or len(names) < len(file.categories):
        raise InputError("two images, or two categories, have the same id")
    for index, each in enumerate(file.annotations):
        image, category = str(each.image_id), str(each.category_id)
        if image not in found or category not in names:
            raise InputError(f"annotations.{index} refers to an image or a category that is not listed")
        found[image].boxes.append(Box(names[category], *each.bbox, each.iscrowd or each.ignore))
    return list(found.values())
