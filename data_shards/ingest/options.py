"""The user's options for sharding a dataset."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Density = Literal["light", "medium", "dense"]
Pattern = Literal["homogeneous", "patchy"]

_STRICT = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)
_NOT_FOR_HAZY_PHOTOS = {
    "haze": "need no synthetic haze",
    "clear": "have no clear side",
    "test": "are split by `val` alone, and the rest are test photos",
    "splits": "are split by `val` alone, and the rest are test photos",
}


class Haze(BaseModel):
    """Synthetic haze over clear photos."""

    model_config = _STRICT

    density: Density | list[Density] = Field(
        default="medium", description="light, medium or dense, or a list of them to cycle through."
    )
    pattern: Pattern = Field(
        default="homogeneous", description="homogeneous haze thickens with depth, and patchy haze is uneven."
    )
    copies: int = Field(default=1, ge=1, le=100, description="The number of hazy versions of each photo.")
    seed: int = Field(default=0, ge=0, description="The random seed of the haze.")

    @field_validator("density")
    @classmethod
    def _not_empty(cls, density: Density | list[Density]) -> Density | list[Density]:
        if not density:
            raise ValueError("the list is empty. Name at least one of light, medium and dense.")
        return density


class ShardOptions(BaseModel):
    """How a raw dataset becomes shards. The defaults infer everything."""

    model_config = _STRICT

    hazy: str | None = Field(
        default=None, min_length=1, description="The hazy images: a folder inside the dataset, or a glob."
    )
    clear: str | None = Field(
        default=None, min_length=1, description="The clear images: a folder inside the dataset, or a glob."
    )
    val: int | float | None = Field(
        default=None, description="Scenes to hold out for validation: a count, or a share below 1."
    )
    test: int | float | None = Field(
        default=None, description="Scenes to hold out for testing: a count, or a share below 1."
    )
    splits: str | None = Field(
        default=None, min_length=1, description="A CSV with the columns image and split (train, val or test)."
    )
    scenes: str | None = Field(
        default=None,
        min_length=1,
        description="How to group scenes: folder, image, or a regular expression that matches the scene's "
        "name in a clear image's path. By default, clips and tiles are found by name and content.",
    )
    bit_depth: int | None = Field(
        default=None,
        ge=8,
        le=32,
        description="The bits in use in 16-bit, 32-bit and floating-point files. By default it is inferred.",
    )
    skip_bad: bool = Field(
        default=False, description="Leave out unpaired, damaged and mismatched images instead of stopping."
    )
    haze: Haze | None = Field(
        default=None, description="Treat the dataset as clear photos, and synthesise hazy images."
    )
    hazy_only: bool = Field(
        default=False,
        description="Treat the dataset as hazy photos with no ground truth. They never train.",
    )

    @field_validator("scenes")
    @classmethod
    def _compiles(cls, rule: str | None) -> str | None:
        try:
            re.compile(rule or "")
        except re.error as error:
            raise ValueError(f"'{rule}' is not folder, image or a regular expression ({error}).") from None
        return rule

    @field_validator("val", "test")
    @classmethod
    def _count_or_share(cls, size: float | None) -> float | None:
        if size is not None and (size < 0 or (isinstance(size, float) and size >= 1)):
            raise ValueError(
                f"{size} is not allowed. Give a count of scenes, such as 5, or a share, such as 0.1."
            )
        return size

    @field_validator("hazy_only")
    @classmethod
    def _suits_the_other_options(cls, hazy_only: bool, context: ValidationInfo) -> bool:
        for name, reason in _NOT_FOR_HAZY_PHOTOS.items() if hazy_only else ():
            if context.data.get(name) is not None:
                raise ValueError(f"hazy photos with no ground truth {reason}. Remove {name}.")
        return hazy_only


DEFAULTS = ShardOptions()
HAZY_ONLY = ShardOptions(hazy_only=True)
