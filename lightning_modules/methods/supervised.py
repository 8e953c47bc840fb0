"""Training on pairs: directly, or by distillation from a teacher."""

import torch
from torch import Tensor, nn

from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.tensors import Pairs


@METHODS.register("supervised")
class Supervised(TrainingMethod):
    """Compares the output for the hazy image with the clear image."""

    def loss(self, pairs: Pairs) -> Tensor:
        return self.compare(self.predict(self.network, pairs.hazy), pairs)


@METHODS.register("teacher")
class Teacher(TrainingMethod):
    """Trains the teacher to reproduce clear images (Wu et al., CVPR Workshops 2020)."""

    def loss(self, pairs: Pairs) -> Tensor:
        return self.compare(self.predict(self.network, pairs.clear), pairs)


@METHODS.register("distilled")
class Distilled(TrainingMethod):
    """Trains the student on hazy images, optionally matching the frozen teacher's features of clear ones."""

    def learner(self) -> nn.Module:
        student: nn.Module = self.network.student
        return student

    def loss(self, pairs: Pairs) -> Tensor:
        features = None
        if self.image_loss is not None and self.image_loss.needs_teacher:
            with self.autocast(), torch.no_grad():
                features = self.network.teacher.predict(pairs.clear).features
        return self.compare(self.predict(self.network.student, pairs.hazy), pairs, features)
