"""The base class of all dehazing models, with the hooks that training and scoring call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn


@dataclass(frozen=True)
class Part:
    """A part of a dehazer that one stage trains, such as a teacher or a student."""

    method: str
    """The name of its training method in `methods.METHODS`."""
    network: nn.Module
    """The module that the training method receives."""
    loss: Mapping[str, float] | None = None
    """Takes the place of the trial's loss, unless the stage sets its own."""
    takes_loss: bool = True
    """False if the method has its own losses. These flags let planning avoid importing Lightning."""
    has_teacher: bool = False
    suits_several_ranks: bool = True


@dataclass(frozen=True)
class Prediction:
    """The outputs of one forward pass in training."""

    image: Tensor
    smaller: list[Tensor] = field(default_factory=list)
    """Outputs at lower resolutions, which the loss also supervises."""
    features: Tensor | None = None
    """The features that a student learns to match to its teacher's."""


@dataclass(frozen=True)
class TrainingShape:
    """The smallest input that one forward pass will be given in training."""

    height: int
    width: int
    batch: int
    quarter_turns: bool


class Dehazer(nn.Module):
    """Maps N x 3 x H x W RGB in [0, 1] to the same, at any size. The output is clamped when scored."""

    why_not_onnx: str | None = None
    """The reason why the model cannot be exported to ONNX, if it cannot."""
    runs_on_host = False
    """Whether it always computes on the CPU. Training then runs it before copying a batch to the GPU."""

    def predict(self, hazy: Tensor) -> Prediction:
        return Prediction(self(hazy))

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        """The model's `depth` and `transmission`, where it has them: N x 1 x H x W, in [0, 1]."""
        return {}

    def parts(self) -> dict[str, Part]:
        """Return the parts to train, in order. A model that needs no training returns none."""
        return {"network": Part("supervised", self)}

    def check_training(self, shape: TrainingShape) -> None:
        """Raise `InputError`, with the trial's field at fault, if training on this shape cannot work."""

    def label(self, hazy: Tensor, clear: Tensor) -> list[dict[str, str]]:
        """If the model classifies haze, return the `true` and `predicted` class of both images of a pair."""
        return []

    def load_pretrained(self) -> None:
        """Fetch the pretrained backbones that the options ask for. Constructors download nothing."""

    def parameter_count(self) -> int:
        """Count the parameters that inference needs, leaving out those used only in training."""
        return sum(parameter.numel() for parameter in self.parameters())

    def published_part(self) -> nn.Module:
        """Return the module that the authors' checkpoint holds. Its state dict has their tensor order."""
        return self

    def convert_published(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the authors' tensors to the layout of `published_part`, if the two differ."""
        return tensors
