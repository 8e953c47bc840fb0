"""Classifies the haze and routes the image to an expert. This is our interpretation of the study."""

from dataclasses import replace
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field, PositiveInt, ValidationInfo
from torch import Tensor, nn

from data_shards.errors import InputError, inside
from lightning_modules.dehazer import Dehazer, Part, TrainingShape
from lightning_modules.jobs.schema import Options
from lightning_modules.layers.convolutions import conv
from lightning_modules.layers.padding import SizeRule, is_exporting
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.building import build_model, resolve_model

CLASSES = ("none", "mild", "dense")
SIZE = SizeRule(multiple=1, smallest=16)
# Keeps the noise in a blank crop from passing for detail.
MIN_DETAIL = 1 / 255


def haze_density(hazy: Tensor, clear: Tensor) -> Tensor:
    """The share of each clear image's detail that is lost: 1 - t, under the scattering model."""
    kept, whole = (
        sum(image.diff(dim=axis).abs().sum((1, 2, 3)) for axis in (2, 3)) / image[0].numel()
        for image in (hazy, clear)
    )
    return (whole - kept) / torch.as_tensor(whole).clamp(min=MIN_DETAIL)


class HazeClassifier(nn.Module):
    """Averaging over the whole image lets it train on crops and then judge any size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in ((4, width), (width, 2 * width), (2 * width, 4 * width)):
            layers = conv(inputs, outputs, 3, bias=False, padding="reflect"), nn.BatchNorm2d(outputs)
            self.blocks.extend(nn.Sequential(*layers, nn.MaxPool2d(2), nn.ReLU()))
        self.head = nn.Sequential(
            nn.Linear(4 * width, 4 * width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(4 * width, len(CLASSES))
        )

    def forward(self, image: Tensor) -> Tensor:
        image = SIZE.pad(image)
        # Thin haze shows as shadows that are not quite black, and a logarithm spreads those values out.
        shadows = torch.log(image.amin(1, keepdim=True) + 0.02) / 2 + 1
        features = self.blocks(torch.cat([2 * image - 1, shadows], 1))
        logits: Tensor = self.head(features.mean((2, 3)))
        return logits


def _resolve_expert(written: Any, context: ValidationInfo) -> Options:
    with inside(str(context.field_name)):
        if not isinstance(written, str | dict):
            raise InputError("this must name a model, as in `dcp` or {name: ffa_net, blocks: 6}.")
        expert = resolve_model(written)
        if expert["name"] == "routed":
            raise InputError("an expert cannot be `routed` itself. Name another model.")
    return expert


Expert = Annotated[Any, BeforeValidator(_resolve_expert)]


@NETWORKS.register("routed")
class Routed(Dehazer):
    """A classifier rates the haze as none, mild or dense, and sends the image to that class's expert."""

    def __init__(
        self,
        mild: Expert = "ktdn",
        dense: Expert = "antn",
        sure: Annotated[float, Field(ge=0, le=1)] = 0.8,
        dense_above: Annotated[float, Field(gt=0, lt=1)] = 0.6,
        specialise: bool = True,
        width: PositiveInt = 16,
    ) -> None:
        super().__init__()
        self.sure, self.dense_above, self.specialise = sure, dense_above, specialise
        self.classifier = HazeClassifier(width)
        with inside("mild"):
            self.mild = build_model(mild)
        with inside("dense"):
            self.dense = build_model(dense)

    @property
    def experts(self) -> dict[str, Dehazer]:
        return {"mild": self.mild, "dense": self.dense}

    def forward(self, hazy: Tensor) -> Tensor:
        untouched, *shares = self.shares(hazy)[..., None, None].split(1, 1)
        output: Tensor = untouched * hazy
        for share, expert in zip(shares, self.experts.values(), strict=True):
            # An export, or a count of operations, cannot branch on the pixels.
            if hazy.is_meta or is_exporting() or share.any():
                output = output + share * expert(hazy).clamp(0, 1)
        return output

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return {
            f"{route}_{name}": values
            for route, expert in self.experts.items()
            for name, values in expert.haze_maps(hazy).items()
        }

    def shares(self, image: Tensor) -> Tensor:
        """Return N x 3 routing weights: one-hot at a confidence of `sure` or more, else the probabilities."""
        probabilities = self.classifier(image).softmax(1)
        confidence, likeliest = probabilities.max(1)
        alone = F.one_hot(likeliest, len(CLASSES)).to(probabilities.dtype)
        return torch.where(confidence[:, None] >= self.sure, alone, probabilities)

    def true_classes(self, hazy: Tensor, clear: Tensor) -> Tensor:
        """Each hazy image's index in `CLASSES`."""
        return 1 + (haze_density(hazy, clear) > self.dense_above).long()

    def examples(self, hazy: Tensor, clear: Tensor) -> tuple[Tensor, Tensor]:
        """The hazy images and then the clear ones, with their true classes."""
        classes = self.true_classes(hazy, clear)
        return torch.cat([hazy, clear]), torch.cat([classes, torch.zeros_like(classes)])

    def label(self, hazy: Tensor, clear: Tensor) -> list[dict[str, str]]:
        images, classes = self.examples(hazy, clear)
        return [
            {"true": CLASSES[true], "predicted": CLASSES[predicted]}
            for true, predicted in zip(classes, self.classifier(images).argmax(1), strict=True)
        ]

    def parts(self) -> dict[str, Part]:
        parts = {"classifier": Part("classifier", self, takes_loss=False)}
        for route, expert in self.experts.items():
            for name, part in expert.parts().items():
                # A teacher sees no haze, so every clear image serves it.
                method = part.method if part.method == "teacher" else f"{part.method}_expert"
                parts[f"{route}_{name}" if len(expert.parts()) > 1 else route] = replace(part, method=method)
        return parts

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)
        for route, expert in self.experts.items():
            try:
                # A batch may hold only one crop of the expert's class.
                expert.check_training(replace(shape, batch=1) if self.specialise else shape)
            except InputError as error:
                field = ("model", route, *error.field[1:]) if error.field[:1] == ("model",) else error.field
                raise InputError(f"for the {route} expert, {error}", field) from None

    def load_pretrained(self) -> None:
        for expert in self.experts.values():
            expert.load_pretrained()

    def parameter_count(self) -> int:
        classifier = sum(parameter.numel() for parameter in self.classifier.parameters())
        return classifier + sum(expert.parameter_count() for expert in self.experts.values())
