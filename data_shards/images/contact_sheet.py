"""Draws a contact sheet of image pairs, so that the user can check the pairing."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import PIL.Image
from PIL import ImageDraw, ImageFont

from data_shards.errors import InputError
from data_shards.images.decoding import Image

_SIDE, _COLUMNS, _GAP, _CAPTION = 240, 3, 14, 20


def write_contact_sheet(pairs: Sequence[tuple[str, Image, Image | None]], path: Path) -> None:
    """Draw each (caption, hazy, clear) with the hazy image on the left. The suffix sets the format."""
    tallest = max((min(1, hazy.shape[0] / hazy.shape[1]) for _, hazy, _ in pairs), default=1)
    box = (_SIDE, math.ceil(_SIDE * tallest))
    cell_width, cell_height = 2 * _SIDE + _GAP, _CAPTION + box[1] + _GAP
    columns, rows = min(len(pairs), _COLUMNS), math.ceil(len(pairs) / _COLUMNS)
    sheet = PIL.Image.new("RGB", (_GAP + cell_width * columns, _GAP + cell_height * rows), "#202124")
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(13)
    for index, (caption, hazy, clear) in enumerate(pairs):
        left, top = _GAP + cell_width * (index % _COLUMNS), _GAP + cell_height * (index // _COLUMNS)
        draw.text((left, top), _fitted(caption, draw), fill="#e8eaed")
        for image in [hazy] if clear is None else [hazy, clear]:
            picture = PIL.Image.fromarray(image)
            scale = min(box[0] / picture.width, box[1] / picture.height)
            picture = picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
            sheet.paste(picture, (left, top + _CAPTION))
            left += picture.width + 2
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {error}. Name a .png or .jpg in a writable folder.") from None


def _fitted(caption: str, draw: ImageDraw.ImageDraw) -> str:
    """One line that fits its cell, shortened in the middle. The built-in font has no accents."""
    decomposed = unicodedata.normalize("NFD", " ".join(caption.split()))
    text = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    shown, keep = text, len(text) // 2
    while draw.textlength(shown) > 2 * _SIDE:
        keep -= 1
        shown = f"{text[:keep]}...{text[-keep:]}"
    return shown
