"""LightningModules as users write them. The tests copy this file beside a sweep file."""

import copy
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler


def small_network(dropout=0.0):
    return nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Dropout(dropout), nn.Conv2d(6, 3, 1))


class StepOnly(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = small_network()

    def forward(self, hazy):
        return self.net(hazy)

    def training_step(self, batch, batch_idx):
        return F.l1_loss(self(batch["hazy"]), batch["clear"])


class Plain(StepOnly):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


class Averaged(pl.LightningModule):
    """It has its own optimiser, schedule and moving average, and draws from all three global generators."""

    def __init__(self, lr: float = 0.01, decay: float = 0.8):
        super().__init__()
        self.save_hyperparameters()
        self.net = small_network(dropout=0.2)
        self.average = copy.deepcopy(self.net).requires_grad_(False)

    def forward(self, hazy):
        return (self.net if self.training else self.average)(hazy)

    def training_step(self, batch, batch_idx):
        weights = torch.tensor([2.0 if name == "b" else 1.0 for name in batch["source"]], device=self.device)
        errors = (self(batch["hazy"] + np.random.normal(0, 0.01)) - batch["clear"]).abs().flatten(1).mean(1)
        self.log("mae", errors.mean())
        return (weights * errors).mean() * random.uniform(0.5, 1.5)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        for average, weight in zip(self.average.parameters(), self.net.parameters(), strict=True):
            average.lerp_(weight.detach(), 1 - self.hparams.decay)
        marker = Path(os.environ.get("KILL_ONCE", "absent"))
        if self.global_step == 7 and marker.exists():
            marker.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def configure_optimizers(self):
        optimizer = torch.optim.RMSprop(self.net.parameters(), self.hparams.lr, momentum=0.5)
        steps = self.trainer.estimated_stepping_batches
        schedule = lr_scheduler.LambdaLR(optimizer, lambda step: (1 + np.cos(np.pi * step / steps)) / 2)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class ByEpoch(StepOnly):
    """It has a validation, two schedulers that step once an epoch, and Lightning's moving average."""

    def __init__(self):
        super().__init__()
        self.net = small_network(dropout=0.2)
        self.boost = 1.0

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx) * self.boost * (1 + self.current_epoch + batch_idx / 9)
        self.log("loss", loss, on_epoch=True)
        return {"loss": loss}

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.l1_loss(self(batch["hazy"]), batch["clear"]), batch_size=1)

    def on_train_epoch_end(self):
        self.boost *= 1.5

    def on_save_checkpoint(self, checkpoint):
        checkpoint["boost"] = self.boost

    def on_load_checkpoint(self, checkpoint):
        self.boost = checkpoint["boost"]

    def configure_callbacks(self):
        return [pl.callbacks.EMAWeightAveraging(decay=0.5), pl.callbacks.LearningRateMonitor()]

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=0, threshold=0.9)
        cosine = lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)
        return [optimizer], [cosine, {"scheduler": plateau, "monitor": "val_loss"}]


class Gan(StepOnly):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.critic = nn.Sequential(nn.Conv2d(3, 4, 3), nn.LeakyReLU(0.2), nn.Conv2d(4, 1, 3))

    def training_step(self, batch):
        for_net, for_critic = self.optimizers()
        with self.toggled_optimizer(for_net):
            output = self(batch["hazy"])
            loss = F.l1_loss(output, batch["clear"]) + 0.05 * F.softplus(-self.critic(output)).mean()
            self._step(for_net, loss)
        with self.toggled_optimizer(for_critic):
            fake, real = self.critic(output.detach()), self.critic(batch["clear"])
            self._step(for_critic, critic_loss := (F.softplus(fake) + F.softplus(-real)).mean())
        self.lr_schedulers().step()
        self.log_dict({"generator": loss, "critic": critic_loss})

    def _step(self, optimizer, loss):
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def configure_optimizers(self):
        optimizers = [
            torch.optim.Adam(each.parameters(), 0.02, (0.5, 0.99)) for each in (self.net, self.critic)
        ]
        return optimizers, [lr_scheduler.CosineAnnealingLR(optimizers[0], self.trainer.max_steps)]


class OnRanks(Plain):
    def training_step(self, batch, batch_idx):
        rank = torch.tensor(float(self.global_rank))
        self.log("ranks", rank + 1, sync_dist=True, reduce_fx="sum")
        self.log("gathered", float(self.all_gather(rank).numel()))
        self.log("world", float(self.trainer.world_size))
        self.log("devices", float(self.trainer.num_devices * self.trainer.num_nodes))
        if self.local_rank == 1:
            self.log("second", rank, rank_zero_only=True)
        return super().training_step(batch, batch_idx)
