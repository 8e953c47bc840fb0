"""Parses a COCO annotation file."""

import json

from pydantic import BaseModel, FiniteFloat, ValidationError

from data_shards.detection.photos import Annotation, Box
from data_shards.errors import InputError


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
    found = {
        str(image.id): Annotation(
            f"{path}, image {image.id}", [image.file_name], (image.width, image.height), []
        )
        for image in file.images
    }
    if len(found) < len(file.images) or len(names) < len(file.categories):
        raise InputError("two images, or two categories, have the same id")
    for index, each in enumerate(file.annotations):
        image, category = str(each.image_id), str(each.category_id)
        if image not in found or category not in names:
            raise InputError(f"annotations.{index} refers to an image or a category that is not listed")
        found[image].boxes.append(Box(names[category], *each.bbox, each.iscrowd or each.ignore))
    return list(found.values())
