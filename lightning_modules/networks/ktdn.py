"""Wu et al., "Knowledge Transfer Dehazing Network for NonHomogeneous Dehazing" (CVPR Workshops 2020)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer, Part, Prediction, TrainingShape
from lightning_modules.layers.convolutions import conv, start_near
from lightning_modules.layers.feature_attention import FeatureAttentionBlock, Standardise
from lightning_modules.layers.padding import SizeRule, crop_like
from lightning_modules.networks import NETWORKS

# Units in each stage, and the first stage's width. The first two are timm's models of those names.
ENCODERS = {"res2net101d": ((3, 4, 23), 64), "res2net50d": ((3, 4, 6), 64), "tiny": ((1, 1, 1), 16)}
POOLS = (32, 16, 8, 4)
SIZE = SizeRule(multiple=16, smallest=32)


def _res2net(depths: tuple[int, ...], width: int) -> nn.ModuleDict:
    """The stem and the first three stages, under timm's names."""
    from timm.models.res2net import Bottle2neck
    from timm.models.resnet import ResNet

    whole = ResNet(
        Bottle2neck,  # type: ignore[arg-type]
        layers=depths,
        channels=(width, 2 * width, 4 * width),
        num_classes=0,
        base_width=26,
        stem_type="deep",
        stem_width=32,
        avg_down=True,
    )
    names = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
    return nn.ModuleDict({name: whole.get_submodule(name) for name in names})


class Enhancer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.refine = nn.Sequential(conv(width, 20, 3), nn.LeakyReLU(0.2), conv(20, 20, 3), nn.LeakyReLU(0.2))
        self.paths = nn.ModuleList(
            nn.Sequential(nn.AvgPool2d(pool), conv(20, 1), nn.LeakyReLU(0.2)) for pool in POOLS
        )
        self.output = conv(20 + len(POOLS), width, 3)
        # The authors' checkpoint and count include a norm that is never called. As parameters, its tensors
        # would make distributed training wait for their gradients.
        self.unused = nn.Module()
        self.unused.register_buffer("weight", torch.ones(100))
        self.unused.register_buffer("bias", torch.zeros(100))

    def forward(self, x: Tensor) -> Tensor:
        x = self.refine(x)
        pooled = [F.interpolate(path(x), x.shape[2:]) for path in self.paths]
        return torch.tanh(self.output(torch.cat([*pooled, x], 1)))


class Res2NetDehazer(Dehazer):
    """The architecture of teacher and student alike."""

    def __init__(self, depths: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.standardise = Standardise()
        self.encoder = _res2net(depths, width)
        self.blocks = nn.ModuleList(FeatureAttentionBlock(factor * width) for factor in (16, 4, 3))
        self.enhancer = Enhancer(7 * width // 16)
        self.output = start_near(conv(7 * width // 16, 3, 7, padding="reflect"), 0.5, scale=1)

    def forward(self, hazy: Tensor) -> Tensor:
        return self.predict(hazy).image

    def predict(self, hazy: Tensor) -> Prediction:
        x, results = self.standardise(SIZE.pad(hazy)), []
        for layer in self.encoder.values():
            x = layer(x)
            results.append(x)
        quarter, eighth, sixteenth = results[-3:]
        features = self.blocks[0](sixteenth)
        x = self.blocks[1](F.pixel_shuffle(features, 2))
        x = self.blocks[2](F.pixel_shuffle(torch.cat([x, eighth], 1), 2))
        # Two shuffles by 2 arrange the channels differently from one by 4.
        x = F.pixel_shuffle(F.pixel_shuffle(torch.cat([x, quarter], 1), 2), 2)
        return Prediction(crop_like(self.output(self.enhancer(x)).tanh(), hazy), features=features)


@NETWORKS.register("ktdn")
class KTDN(Dehazer):
    """KTDN: a Res2Net student learns the features of a teacher that reproduces clear images."""

    def __init__(
        self, encoder: Literal["res2net101d", "res2net50d", "tiny"] = "res2net101d", pretrained: bool = False
    ) -> None:
        super().__init__()
        if pretrained and encoder == "tiny":
            raise InputError(
                "the tiny encoder has no pretrained weights. Use res2net50d, or turn `pretrained` off.",
                ("pretrained",),
            )
        self.backbone = f"{encoder}.in1k" if pretrained else None
        self.student = Res2NetDehazer(*ENCODERS[encoder])
        self.teacher = Res2NetDehazer(*ENCODERS[encoder])

    def forward(self, hazy: Tensor) -> Tensor:
        return self.predict(hazy).image

    def predict(self, hazy: Tensor) -> Prediction:
        return self.student.predict(hazy)

    def parts(self) -> dict[str, Part]:
        return {
            "teacher": Part("teacher", self.teacher, loss={"l1": 1}),
            "student": Part("distilled", self, has_teacher=True),
        }

    def check_training(self, shape: TrainingShape) -> None:
        SIZE.check(shape)

    def load_pretrained(self) -> None:
        if self.backbone is None:
            return
        import timm

        try:
            weights = timm.create_model(self.backbone, pretrained=True).state_dict()
        except Exception as error:  # The hub client raises many kinds, with no common base.
            raise InputError(
                f"the weights of timm/{self.backbone} cannot be fetched ({error!r:.160}). Run once where "
                "Hugging Face can be reached, with the same HF_HOME, or turn `pretrained` off.",
                ("model", "pretrained"),
            ) from error
        for encoder in (self.student.encoder, self.teacher.encoder):
            encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()})

    def parameter_count(self) -> int:
        unused = sum(tensor.numel() for tensor in self.student.enhancer.unused.buffers())
        return self.student.parameter_count() + unused

    def published_part(self) -> nn.Module:
        return self.student
