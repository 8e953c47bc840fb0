"""What training and scoring need to know about a dehazer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn


@dataclass(frozen=True)
class Part:
    """Something in a dehazer that one stage trains."""

    method: str
    """Its name in `methods.METHODS`."""
    network: nn.Module
    """What the method is handed."""
    loss: Mapping[str, float] | None = None
    """Takes the place of the trial's loss, unless the stage sets its own."""
    takes_loss: bool = True
    """False if the method has losses of its own. These facts are here so that a plan needs no Lightning."""
    has_teacher: bool = False
    suits_several_ranks: bool = True


@dataclass(frozen=True)
class Prediction:
    """A forward pass in training."""

    image: Tensor
    smaller: list[Tensor] = field(default_factory=list)
    """Outputs at lower resolutions, which the loss also supervises."""
    features: Tensor | None = None
    """What a student learns to match in its teacher."""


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
    """Set by a method that is no fixed graph of tensor operations."""
    runs_on_host = False
    """Whether it computes on the CPU whatever its input's device. Training then runs it before the copy."""

    def predict(self, hazy: Tensor) -> Prediction:
        return Prediction(self(hazy))

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        """The model's `depth` and `transmission`, where it has them: N x 1 x H x W, in [0, 1]."""
        return {}

    def parts(self) -> dict[str, Part]:
        """What is trained, in order. Empty for a method that needs no training."""
        return {"network": Part("supervised", self)}

    def check_training(self, shape: TrainingShape) -> None:
        """Raise `InputError`, with the trial's field at fault, if training on this shape cannot work."""

    def label(self, hazy: Tensor, clear: Tensor) -> list[dict[str, str]]:
        """For a model that classifies: the `true` and the `predicted` class of both images of a pair."""
        return []

    def load_pretrained(self) -> None:
        """Fetch the pretrained backbones that the options ask for. Constructors download nothing."""

    def parameter_count(self) -> int:
        """The size to report: what dehazing needs, without anything that only serves training."""
        return sum(parameter.numel() for parameter in self.parameters())

    def published_part(self) -> nn.Module:
        """What the authors' checkpoint holds. Its state dict is in their order."""
        return self

    def convert_published(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The authors' tensors in the form of `published_part`, where the two differ."""
        return tensors
