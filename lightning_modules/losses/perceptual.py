"""Losses on features: those of a frozen classifier, or of a teacher.

Perceptual: Johnson et al., ECCV 2016. Contrastive: Wu et al., CVPR 2021. The dehazing papers that use them do
not normalise the images, and their published loss weights assume that.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from data_shards.errors import InputError
from lightning_modules.layers.backbones import DEFAULT_BACKBONE, frozen_features
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss

Stages = Annotated[int, Field(ge=1, le=5)]
_CONTRASTIVE_WEIGHTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1)
_LARGEST_RATIO = 100


class _FeatureLoss(Loss):
    def __init__(self, backbone: str, stages: int, normalise: bool) -> None:
        super().__init__()
        self.backbone = frozen_features(backbone, stages)
        self.normalise = normalise
        self.smallest_side = self.backbone.smallest_side

    def features(self, output: Tensor, *references: Tensor) -> list[tuple[Tensor, ...]]:
        """For each stage, the features of the output and then of each reference."""
        images = (output, *(reference.detach() for reference in references))
        return list(zip(*(self.backbone(image, self.normalise) for image in images), strict=True))


@LOSSES.register("perceptual")
class Perceptual(_FeatureLoss):
    """Mean squared error of features, averaged over the backbone's first stages."""

    def __init__(self, backbone: str = DEFAULT_BACKBONE, stages: Stages = 3, normalise: bool = False) -> None:
        super().__init__(backbone, stages, normalise)

    def forward(self, comparison: Comparison) -> Tensor:
        stages = self.features(comparison.output, comparison.clear)
        return torch.stack([F.mse_loss(output, clear) for output, clear in stages]).mean()


@LOSSES.register("contrastive")
class Contrastive(_FeatureLoss):
    """The features' distance from the clear image, divided by their distance from the hazy one."""

    def __init__(self, backbone: str = DEFAULT_BACKBONE, stages: Stages = 5, normalise: bool = False) -> None:
        super().__init__(backbone, stages, normalise)

    def forward(self, comparison: Comparison) -> Tensor:
        stages = self.features(comparison.output, comparison.clear, comparison.hazy)
        ratios = []
        for weight, (output, clear, hazy) in zip(_CONTRASTIVE_WEIGHTS[-len(stages) :], stages, strict=True):
            pull, push = F.l1_loss(output, clear), F.l1_loss(output, hazy)
            # A network that starts as the identity has no distance from the hazy image to divide by.
            ratios.append(weight * pull / (push.maximum(pull.detach() / _LARGEST_RATIO) + 1e-7))
        return torch.stack(ratios).sum()


@LOSSES.register("feature_transfer")
class FeatureTransfer(Loss):
    """L1 between the student's features and the teacher's (Wu et al., CVPR Workshops 2020)."""

    needs_teacher = True

    def forward(self, comparison: Comparison) -> Tensor:
        if comparison.features is None or comparison.teacher_features is None:
            raise InputError("feature_transfer needs a model with a teacher, such as ktdn. Remove this loss.")
        return F.l1_loss(comparison.features.float(), comparison.teacher_features.detach().float())
