"""What every training method shares: the step count, the rate, the moving average and validation."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.nn import functional as F

from data_shards.batch import Batch
from lightning_modules import ranks
from lightning_modules.chain import Chain
from lightning_modules.dehazer import Dehazer, Prediction
from lightning_modules.global_batch_norm import make_global
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss
from lightning_modules.schedules import build_optimizer, learning_rate
from lightning_modules.settings import StageSettings
from lightning_modules.tensors import Pairs, pieces


def _predict(network: Dehazer, images: Tensor) -> Prediction:
    return network.predict(images)


class TrainingMethod(LightningModule):
    """Trains one part of a dehazer for one stage. A subclass says what the loss of some pairs is."""

    def __init__(self, dehazer: Dehazer, stage: StageSettings, sources: Sequence[str]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.dehazer = dehazer.eval().requires_grad_(False)
        self.stage = stage
        part = dehazer.parts()[stage.part]
        self.image_loss = WeightedLoss(stage.loss) if part.takes_loss else None
        self.network: Any = part.network
        self.average = copy.deepcopy(dehazer) if stage.ema else None
        self.learner().train().requires_grad_(True)
        self._norms = make_global(self.learner()) if ranks.count() > 1 else []
        self._seed = torch.initial_seed()
        self.steps_done = 0
        self.sources = list(sources)
        self._crops = np.zeros(len(sources), np.int64)
        self._losses: list[Tensor] = []
        self._resumed_optimizers: list[dict[str, Any]] = []
        self._predict: Callable[[Dehazer, Tensor], Prediction] = _predict

    def learner(self) -> nn.Module:
        """The module whose weights this stage changes."""
        network: nn.Module = self.network
        return network

    def loss(self, pairs: Pairs) -> Tensor:
        raise NotImplementedError

    def build_optimizers(self) -> list[torch.optim.Optimizer]:
        return [build_optimizer(self.stage, self.learner().parameters())]

    def update(self, batch: list[Pairs]) -> Tensor:
        """Take one optimiser step, and return the loss to report."""
        return self.descend(self.trainer.optimizers[0], self.loss, batch)

    def descend(
        self, optimizer: torch.optim.Optimizer, loss: Callable[[Pairs], Tensor], batch: list[Pairs]
    ) -> Tensor:
        optimizer.zero_grad()
        total = torch.zeros((), device=self.device)
        if not self._norms:
            batch = [pairs for pairs in batch if pairs.share] or batch[:1]
        for pairs in batch:
            for norm in self._norms:
                norm.counted = pairs.share > 0
            value = loss(pairs) * pairs.share
            with self._exchanging_gradients(pairs is batch[-1]):
                # Shares are of the whole batch, and DDP takes the mean over the ranks.
                self.manual_backward(value * ranks.count())
            total += value.detach()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.stage, self.steps_done)
            if self.stage.clip:
                nn.utils.clip_grad_norm_(group["params"], self.stage.clip)
        optimizer.step()
        return total

    def _exchanging_gradients(self, now: bool) -> AbstractContextManager[object]:
        strategy = self.trainer.strategy
        return (
            strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) and not now else nullcontext()
        )

    def autocast(self) -> torch.autocast:
        """For the network's pass alone: SSIM and its kin go wrong in half precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.stage.precision == "bfloat16")

    def compile_passes(self, device: torch.device) -> None:
        """Only the network's own pass, so that no loss weight or rate can force a recompilation."""
        is_fixed = self.stage.crop != "full"
        # A CUDA graph is for one shape, and its replay would overwrite gradients that are being summed.
        replays = device.type == "cuda" and is_fixed and self.stage.accumulate == 1
        mode = "reduce-overhead" if replays else None
        self._predict = torch.compile(_predict, dynamic=not is_fixed, mode=mode)

    def predict(self, network: Dehazer, images: Tensor) -> Prediction:
        with self.autocast():
            return self._predict(network, images)

    def compare(self, prediction: Prediction, pairs: Pairs, teacher_features: Tensor | None = None) -> Tensor:
        """The stage's weighted loss, summed over every resolution that the network predicts."""
        assert self.image_loss is not None
        total: Tensor = self.image_loss(
            Comparison(
                prediction.image.float(), pairs.clear, pairs.hazy, prediction.features, teacher_features
            )
        )
        for output in prediction.smaller:
            clear, hazy = (
                F.interpolate(side, output.shape[-2:], mode="bilinear") for side in (pairs.clear, pairs.hazy)
            )
            total = total + self.image_loss(Comparison(output.float(), clear, hazy))
        return total

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = self.build_optimizers()
        for optimizer, state in zip(optimizers, self._resumed_optimizers, strict=False):
            optimizer.load_state_dict(state)
        return optimizers

    def transfer_batch_to_device(
        self, batch: Batch[Tensor], device: torch.device, dataloader_idx: int
    ) -> Any:
        # Counts and sizes stay on the host, where reading them does not wait for the GPU.
        hazy, clear = (side.to(device, non_blocking=True) for side in (batch.hazy, batch.clear))
        return batch._replace(hazy=hazy, clear=clear)

    def training_step(self, batch: Batch[Tensor]) -> None:
        whole = ranks.joined(torch.column_stack([batch.source, batch.size]))
        if ranks.count() > 1:
            # Each rank needs dropout masks of its own, and a checkpoint holds only the first's generator.
            torch.manual_seed(hash((self._seed, self.steps_done, ranks.rank())))
        parts = list(pieces(batch, whole[:, 1:], self.stage.accumulate))
        if isinstance(self.dehazer, Chain):
            parts = [pairs._replace(hazy=self.dehazer.enhance_input(pairs.hazy)) for pairs in parts]
        self._losses.append(self.update(parts))
        self._crops += np.bincount(whole[:, 0].numpy(), minlength=len(self.sources))
        self.steps_done += 1
        if self.average is not None:
            self._update_average(self.average)

    @torch.no_grad()
    def _update_average(self, average: Dehazer) -> None:
        # The decay starts low, or a short run would be scored mostly on its initial weights.
        decay = min(self.stage.ema, self.steps_done / (self.steps_done + 9))
        old, new = (
            [tensor for tensor in (*side.parameters(), *side.buffers()) if tensor.is_floating_point()]
            for side in (average, self.dehazer)
        )
        torch._foreach_lerp_(old, new, 1 - decay)

    @property
    def scored_dehazer(self) -> Dehazer:
        return self.dehazer if self.average is None else self.average

    @property
    def crops(self) -> dict[str, int]:
        """How many crops of each source have reached the model in this stage."""
        return dict(zip(self.sources, self._crops.tolist(), strict=True))

    def take_mean_loss(self) -> float:
        """The mean loss since this was last asked."""
        losses, self._losses = self._losses, []
        return ranks.summed(torch.stack(losses).mean().cpu()).item()

    def training_state(self) -> dict[str, Any]:
        return {
            "weights": self.dehazer.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.trainer.optimizers],
            "crops": self.crops,
            "step": self.steps_done,
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        """Go on from `training_state`. The dehazer came in with the averaged weights."""
        self.dehazer.load_state_dict(state["weights"])
        self._resumed_optimizers = state["optimizers"]
        self._crops[:] = [state["crops"].get(source, 0) for source in self.sources]
        self.steps_done = state["step"]
