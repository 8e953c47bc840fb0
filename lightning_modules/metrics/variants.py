"""Any built-in metric without the image's border, or on 8-bit levels, by a name like `psnr_y_crop4_8bit`.

A variant has its own name and protocol, so its scores are never ranked with those of another.
"""

import functools
import re
from typing import Any, NamedTuple

from torch import Tensor

from lightning_modules.metrics.base import Metric
from lightning_modules.tensors import to_levels


class Variant(NamedTuple):
    metric: str
    border: int
    rounds: bool


def parse_variant(name: str) -> Variant | None:
    found = re.fullmatch(r"(\w+?)(?:_crop([1-9][0-9]{0,3}))?(_8bit)?", name)
    return Variant(found[1], int(found[2] or 0), bool(found[3])) if found and found[1] != name else None


@functools.cache
def variant_of(plain: Any, variant: Variant) -> type[Metric]:
    border = variant.border
    steps = [f"without a border of {border}"] * bool(border) + ["RGB rounded to 8 bits"] * variant.rounds

    def prepared(image: Tensor) -> Tensor:
        image = image[:, border:-border, border:-border] if border else image
        return to_levels(image).div_(255) if variant.rounds else image

    class Prepared(Metric):
        protocol = ", ".join([*steps, plain.protocol])
        higher_is_better = plain.higher_is_better
        needs_reference = plain.needs_reference
        smallest_side = plain.smallest_side + 2 * border
        runs_on_host = plain.runs_on_host

        def __init__(self) -> None:
            self._plain: Metric = plain()

        def __call__(self, output: Tensor, clear: Tensor) -> float:
            return self._plain(prepared(output), prepared(clear))

        def alone(self, output: Tensor) -> float:
            return self._plain.alone(prepared(output))

    return Prepared
