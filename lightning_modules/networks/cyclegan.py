"""CycleGAN: Zhu et al., "Unpaired Image-to-Image Translation" (ICCV 2017)."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, Part, TrainingShape
from lightning_modules.layers.convolutions import Residual, conv
from lightning_modules.layers.padding import SizeRule
from lightning_modules.networks import NETWORKS

SIDES = ("clear", "hazy")
SIZE = SizeRule(multiple=4, smallest=8)
DISCRIMINATOR_SIZE = SizeRule(multiple=1, smallest=24)


def _normed(layer: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels), activation)


class Generator(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        deep = 4 * width
        self.layers = nn.Sequential(
            _normed(conv(3, width, 7, padding="reflect"), nn.ReLU()),
            *(_normed(conv(inputs, 2 * inputs, 3, stride=2), nn.ReLU()) for inputs in (width, 2 * width)),
            *(
                Residual(
                    _normed(conv(deep, deep, 3, padding="reflect"), nn.ReLU()),
                    _normed(conv(deep, deep, 3, padding="reflect"), nn.Identity()),
                )
                for _ in range(blocks)
            ),
            *(
                _normed(nn.ConvTranspose2d(inputs, inputs // 2, 3, 2, 1, output_padding=1), nn.ReLU())
                for inputs in (deep, 2 * width)
            ),
            conv(width, 3, 7, padding="reflect"),
            nn.Tanh(),
        )

    def forward(self, image: Tensor) -> Tensor:
        return (SIZE.apply(self.layers, 2 * image - 1) + 1) / 2


class Discriminator(nn.Module):
    """Scores each 70 x 70 patch: 1 for real, 0 for generated."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(3, width, 4, stride=2),
            nn.LeakyReLU(0.2),
            *(
                _normed(conv(factor * width, 2 * factor * width, 4, stride=stride), nn.LeakyReLU(0.2))
                for factor, stride in ((1, 2), (2, 2), (4, 1))
            ),
            conv(8 * width, 1, 4),
        )

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.layers(2 * image - 1)
        return scores


@NETWORKS.register("cyclegan")
class CycleGAN(Dehazer):
    """CycleGAN: learns from unpaired hazy and clear images."""

    def __init__(
        self,
        width: PositiveInt = 64,
        blocks: PositiveInt = 9,
        cycle_weight: NonNegativeFloat = 10,
        identity_weight: NonNegativeFloat = 5,
        history: NonNegativeInt = 50,
    ) -> None:
        super().__init__()
        self.cycle_weight, self.identity_weight, self.history = cycle_weight, identity_weight, history
        self.generators = nn.ModuleDict({f"to_{side}": Generator(width, blocks) for side in SIDES})
        self.discriminators = nn.ModuleDict({f"of_{side}": Discriminator(width) for side in SIDES})
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, hazy: Tensor) -> Tensor:
        clear: Tensor = self.generators["to_clear"](hazy)
        return clear

    def parts(self) -> dict[str, Part]:
        # Each rank would have its own image pool, which would change the result.
        return {"network": Part("adversarial", self, takes_loss=False, suits_several_ranks=False)}

    def check_training(self, shape: TrainingShape) -> None:
        DISCRIMINATOR_SIZE.check(shape)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.generators["to_clear"].parameters())
