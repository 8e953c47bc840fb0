"""Knowledge transfer from a teacher that sees the clear image (Wu et al., CVPR Workshops 2020)."""

import torch.nn.functional as F
from torch import Tensor

from data_shards.errors import InputError
from lightning_modules.losses import LOSSES
from lightning_modules.losses.base import Comparison, Loss


@LOSSES.register("feature_transfer")
class FeatureTransfer(Loss):
    """L1 between the student's features and the teacher's (Wu et al., CVPR Workshops 2020)."""

    needs_teacher = True

    def forward(self, comparison: Comparison) -> Tensor:
        if comparison.features is None or comparison.teacher_features is None:
            raise InputError("feature_transfer needs a model with a teacher, such as ktdn. Remove this loss.")
        return F.l1_loss(comparison.features.float(), comparison.teacher_features.detach().float())
