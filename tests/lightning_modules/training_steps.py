"""Training one part of a dehazer on batches that a test makes up."""

import torch
from torch.utils.data import DataLoader

from data_shards.stream.batch import Batch
from lightning_modules.jobs.schema import StageSettings
from lightning_modules.losses.weighted import resolve_terms
from lightning_modules.methods import METHODS
from lightning_modules.networks.building import build_model, resolve_model
from lightning_modules.training.trainer import fit


def built(**model):
    torch.manual_seed(0)
    return build_model(resolve_model(model))


def train_on(dehazer, part, steps, loss="l1", **settings):
    """`steps` holds each step's hazy and clear images, N x 3 x H x W in [0, 1]."""
    batches = []
    for hazy, clear in steps:
        pixels = ((side * 255).round().byte().permute(0, 2, 3, 1) for side in (hazy, clear))
        zeros = torch.zeros(len(hazy), dtype=torch.long)
        batches.append(Batch(*pixels, zeros, zeros, torch.tensor([hazy.shape[2:]] * len(hazy))))
    stage = StageSettings(
        part=part, steps=len(steps), mixture={}, augment={}, loss=resolve_terms(loss), **settings
    )
    method = METHODS[dehazer.parts()[part].method](dehazer, stage, ["made_up"])
    torch.manual_seed(0)
    fit(method, DataLoader(batches, batch_size=None), torch.device("cpu"), lambda: None)
    return dehazer.eval()


def scenes(count, seed=0, side=32):
    coarse = torch.rand(count, 3, side // 4, side // 4, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, scale_factor=4.0, mode="bilinear")


def veiled(clear, transmission):
    return clear * transmission + 0.9 * (1 - transmission)


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
