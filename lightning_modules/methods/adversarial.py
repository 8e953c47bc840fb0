"""Unpaired, cycle-consistent training with least-squares discriminators (Zhu et al., ICCV 2017)."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_modules.methods import METHODS
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.tensors import Pairs

OPPOSITE = {"hazy": "clear", "clear": "hazy"}


def _alone(side: str, images: Tensor, share: float) -> Pairs:
    """Return `Pairs` with `images` on this side and the other side empty."""
    return Pairs(images, images[:0], share) if side == "hazy" else Pairs(images[:0], images, share)


def _only_side(pairs: Pairs) -> tuple[str, Tensor]:
    return ("hazy", pairs.hazy) if len(pairs.hazy) else ("clear", pairs.clear)


@METHODS.register("adversarial")
class Adversarial(TrainingMethod):
    """Trains without pairing: clear crops are delayed by one step, so none meets its own hazy crop."""

    repeats_its_kernels = False
    momentum = 0.5

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._waiting: list[tuple[Tensor, float]] = []
        self._history: dict[str, list[Tensor]] = {side: [] for side in OPPOSITE}
        self._generated: list[Tensor] = []

    def optimised(self) -> dict[str, nn.Module]:
        return {"": self.network.generators, "/discriminators": self.network.discriminators}

    def on_train_start(self) -> None:
        """Move the images that a checkpoint restored on the CPU to the device."""
        self._waiting = [(clear.to(self.device), share) for clear, share in self._waiting]
        self._history = {side: [each.to(self.device) for each in self._history[side]] for side in OPPOSITE}

    def update(self, batch: list[Pairs]) -> Tensor | None:
        unpaired = [_alone("hazy", pairs.hazy, pairs.share) for pairs in batch]
        unpaired += [_alone("clear", clear, share) for clear, share in self._waiting]
        self._waiting = [(pairs.clear, pairs.share) for pairs in batch]
        of_generators, of_discriminators = self.steppers
        self.network.discriminators.requires_grad_(False)
        loss = self.take_step(of_generators, self.loss, unpaired)
        self.network.discriminators.requires_grad_(True)
        self.curves.log(
            "discriminator_loss", self.take_step(of_discriminators, self._discriminator_loss, unpaired)
        )
        return loss

    def loss(self, pairs: Pairs) -> Tensor:
        (side, real), network = _only_side(pairs), self.network
        with self.autocast():
            generated = network.generators[f"to_{OPPOSITE[side]}"](real)
            returned = network.generators[f"to_{side}"](generated)
            unchanged = network.generators[f"to_{side}"](real) if network.identity_weight else real
        self._generated.append(generated.detach().float())
        cycle, identity = (F.l1_loss(image.float(), real) for image in (returned, unchanged))
        # The paper's weights are for pixels in [-1, 1], whose errors are twice these.
        cycle, identity = cycle.mul(2 * network.cycle_weight), identity.mul(2 * network.identity_weight)
        gan = self._gan_loss(OPPOSITE[side], generated, 1)
        self.log_terms([("gan", gan), ("cycle", cycle), ("identity", identity)], pairs)
        return gan + (cycle + identity)

    def _discriminator_loss(self, pairs: Pairs) -> Tensor:
        side, real = _only_side(pairs)
        generated = torch.stack([self._from_pool(OPPOSITE[side], image) for image in self._generated.pop(0)])
        return (self._gan_loss(side, real, 1) + self._gan_loss(OPPOSITE[side], generated, 0)) / 2

    def _gan_loss(self, side: str, images: Tensor, target: float) -> Tensor:
        with self.autocast():
            scores: Tensor = self.network.discriminators[f"of_{side}"](images)
        return (scores.float() - target).square().mean()

    def _from_pool(self, side: str, image: Tensor) -> Tensor:
        """CycleGAN's image pool: half the time, swap `image` for an earlier generated one."""
        history = self._history[side]
        if len(history) < self.network.history:
            history.append(image.clone())
        elif history and (index := int(torch.randint(2 * len(history), ()))) < len(history):
            earlier, history[index] = history[index], image.clone()
            return earlier if earlier.shape == image.shape else image
        return image

    def training_state(self) -> dict[str, Any]:
        return {**super().training_state(), "waiting": self._waiting, "history": self._history}

    def resume(self, state: Mapping[str, Any]) -> None:
        super().resume(state)
        self._waiting, self._history = state["waiting"], state["history"]
