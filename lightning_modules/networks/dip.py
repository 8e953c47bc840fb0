"""Dehazing with a deep image prior (Ulyanov, Vedaldi and Lempitsky, CVPR 2018).

As in Double-DIP (Gandelsman, Shocher and Irani, CVPR 2019), two untrained networks draw the scene and the
transmission, and are fitted until the scattering model gives back the hazy image. The dark-channel term is
from zero-shot dehazing (Li et al., IEEE TIP 2020). This version is far smaller than either: it fits a
shrunk copy, and keeps only the transmission, so that the output has the input's full detail.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from lightning_modules.layers.haze_physics import airlight, dark_channel, grey, guided_filter, recover
from lightning_modules.networks import NETWORKS
from lightning_modules.networks.identity import Untrained

_FLOOR = 0.1


@NETWORKS.register("dip")
class DeepImagePrior(Untrained):
    """Deep image prior: two small networks fitted to each image; needs no training."""

    why_not_onnx = "dip trains networks on each image"
    runs_on_host = True

    def __init__(
        self,
        iterations: PositiveInt = 60,
        size: Annotated[int, Field(ge=16)] = 64,
        width: PositiveInt = 16,
        lr: PositiveFloat = 0.02,
        darkness: NonNegativeFloat = 0.05,
        smoothness: NonNegativeFloat = 5.0,
        restraint: NonNegativeFloat = 0.08,
    ) -> None:
        super().__init__()
        self.iterations, self.size, self.width, self.lr = iterations, size, width, lr
        self.darkness, self.smoothness, self.restraint = darkness, smoothness, restraint

    def forward(self, hazy: Tensor) -> Tensor:
        return recover(hazy.detach(), *self._haze(hazy), _FLOOR).clamp(0, 1)

    def haze_maps(self, hazy: Tensor) -> dict[str, Tensor]:
        return {"transmission": self._haze(hazy)[0]}

    def _haze(self, hazy: Tensor) -> tuple[Tensor, Tensor]:
        """The transmission and the airlight."""
        # Scoring switches gradients off, and may be in half precision.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(hazy.device.type, enabled=False),
        ):
            images = hazy.detach().float().clone().split(1)
            transmissions, lights = zip(*map(self._haze_of_one, images), strict=True)
        return torch.cat(transmissions), torch.cat(lights)

    def _haze_of_one(self, hazy: Tensor) -> tuple[Tensor, Tensor]:
        shape = hazy.shape[2:]
        scale = min(1, self.size / max(shape))
        small = F.adaptive_avg_pool2d(
            hazy, (max(2, round(shape[0] * scale)), max(2, round(shape[1] * scale)))
        )
        light = airlight(hazy, dark_channel(hazy))
        # On a GPU the gradient of bilinear enlarging is summed in no fixed order, and scores would vary.
        fitted = self._fit_transmission(small.cpu(), light.cpu()).to(hazy.device)
        rough = F.interpolate(fitted, shape, mode="bilinear")
        return guided_filter(grey(hazy), rough, max(shape) // 16, 1e-3), light

    def _fit_transmission(self, hazy: Tensor, light: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        draw_scene, draw_transmission = (
            _Decoder(channels, self.width, hazy.shape[2:], generator) for channels in (3, 1)
        )
        optimiser = torch.optim.Adam([*draw_scene.parameters(), *draw_transmission.parameters()], self.lr)
        for _ in range(self.iterations):
            scene: Tensor = draw_scene()
            transmission: Tensor = draw_transmission()
            roughness = sum(transmission.diff(dim=axis).square().mean() for axis in (2, 3))
            loss = (
                F.mse_loss(torch.lerp(light, scene, transmission), hazy)
                + self.darkness * dark_channel(scene, max(hazy.shape[2:]) // 32).mean()
                + self.smoothness * roughness
                + self.restraint * (1 - transmission).square().mean()
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return transmission.detach()


class _Decoder(nn.Module):
    """Enlarges fixed noise, by steps, into an image in [0, 1]."""

    def __init__(self, channels: int, width: int, shape: torch.Size, generator: torch.Generator) -> None:
        super().__init__()
        self.shapes = [[max(2, side // factor) for side in shape] for factor in (8, 4, 2, 1)]
        self.noise = nn.Buffer(torch.randn(1, width, *self.shapes[0], generator=generator))
        self.kernels = nn.ParameterList(
            torch.randn(outputs, width, side, side, generator=generator) * 0.05
            for outputs, side in ((width, 3), (width, 3), (width, 3), (channels, 1))
        )
        self.level = nn.Parameter(torch.zeros(channels))

    def forward(self) -> Tensor:
        features: Tensor = self.noise
        *hidden, last = self.kernels
        for kernel, shape in zip(hidden, self.shapes[1:], strict=True):
            features = F.leaky_relu(F.group_norm(F.conv2d(features, kernel, padding=1), 1), 0.2)
            features = F.interpolate(features, shape, mode="bilinear")
        return F.conv2d(features, last, self.level).sigmoid()
