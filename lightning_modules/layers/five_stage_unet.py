"""The U-Net structure that DehazeFormer and MixDehazeNet share."""

from collections.abc import Sequence

from torch import Tensor, nn

from lightning_modules.dehazer import Dehazer, TrainingShape
from lightning_modules.layers.convolutions import conv, start_near, upsample
from lightning_modules.layers.padding import SizeRule
from lightning_modules.layers.selective_fusion import SelectiveFusion

STAGE_WIDTHS = (1, 2, 4, 2, 1)
"""Each stage's width, as a multiple of the first stage's."""


class FiveStageUNet(Dehazer):
    """Predicts K and B of J = K I - B + I, on images in [-1, 1]."""

    def __init__(self, width: int, stages: Sequence[nn.Module], down_kernel: int, smallest: int) -> None:
        super().__init__()
        self.size = SizeRule(multiple=4, smallest=smallest)
        self.head = conv(3, width, 3, padding="reflect")
        self.full_encoder = stages[0]
        self.full_down = conv(width, 2 * width, down_kernel, stride=2, padding="reflect")
        self.full_skip = conv(width, width)
        self.half_encoder = stages[1]
        self.half_down = conv(2 * width, 4 * width, down_kernel, stride=2, padding="reflect")
        self.half_skip = conv(2 * width, 2 * width)
        self.middle = stages[2]
        self.half_up = upsample(4 * width, 2 * width)
        self.half_fusion = SelectiveFusion(2 * width)
        self.half_decoder = stages[3]
        self.full_up = upsample(2 * width, width)
        self.full_fusion = SelectiveFusion(width)
        self.full_decoder = stages[4]
        self.output = start_near(conv(width, 4, 3, padding="reflect"))

    def forward(self, hazy: Tensor) -> Tensor:
        image = 2 * hazy - 1
        terms = self.size.apply(self._terms, image)
        return hazy + (terms[:, :1] * image - terms[:, 1:]) / 2

    def _terms(self, image: Tensor) -> Tensor:
        full = self.full_encoder(self.head(image))
        half = self.half_encoder(self.full_down(full))
        x = self.half_up(self.middle(self.half_down(half)))
        x = self.full_up(self.half_decoder(x + self.half_fusion(x, self.half_skip(half))))
        terms: Tensor = self.output(self.full_decoder(x + self.full_fusion(x, self.full_skip(full))))
        return terms

    def check_training(self, shape: TrainingShape) -> None:
        self.size.check(shape)
