import pytest
import skimage.data
import torch
import torch.nn.functional as F
from skimage.metrics import peak_signal_noise_ratio
from torch import nn

from lightning_modules.dehazer import Dehazer
from lightning_modules.tiling import memory
from lightning_modules.tiling.tiles import in_tiles


def scene(height, width):
    """A hazy photo and its clear one. The haze thickens to a blank sky, so that tiles differ."""
    photo = torch.from_numpy(skimage.data.coffee()).permute(2, 0, 1)[None] / 255
    clear = F.interpolate(photo, (height, width), mode="bilinear")
    return torch.lerp(torch.tensor(0.9), clear, torch.linspace(0.1, 0.9, height)[:, None]), clear


@torch.no_grad()
def agreement(dehazer, hazy, side):
    whole, tiled = (each(hazy).clamp(0, 1).numpy() for each in (dehazer, in_tiles(dehazer, side)))
    return peak_signal_noise_ratio(whole, tiled + 1e-7, data_range=1)


@pytest.mark.parametrize("size", [(129, 128), (300, 515), (7, 1000), (385, 257)])
@pytest.mark.parametrize("side", [128, 200, 256])
def test_a_local_network_gives_the_same_image_from_tiles_no_larger_than_asked(size, side, stirred):
    network, hazy, seen = stirred("aod_net"), scene(*size)[0], []
    with torch.no_grad():
        whole = network(hazy)
        network.register_forward_pre_hook(lambda _, inputs: seen.append(max(inputs[0].shape)))
        torch.testing.assert_close(in_tiles(network, side)(hazy), whole)
    assert max(seen[1:]) <= side


class Pooling(Dehazer):
    def __init__(self, pooled):
        super().__init__()
        self.pooled = pooled

    def forward(self, hazy):
        return 0.5 + (hazy - self.pooled(hazy)) / 4


@pytest.mark.parametrize(
    "pooled",
    [
        lambda x: x.mean((2, 3), keepdim=True),
        lambda x: torch.mean(x, dim=[-2, -1], keepdim=True),
        lambda x: x.mean(),
        nn.AdaptiveAvgPool2d(1),
        nn.InstanceNorm2d(3, affine=True),
        nn.GroupNorm(1, 3),
    ],
)
def test_every_tile_gets_the_statistics_of_the_whole_image(pooled):
    network, hazy = Pooling(pooled), scene(600, 700)[0]
    assert agreement(network, hazy, 384) > 40
    with torch.no_grad():
        assert F.mse_loss(network(hazy[..., :300, :]), network(hazy)[..., :300, :]) > 1e-4


def test_a_mean_over_the_channels_stays_each_tiles_own():
    network = Pooling(lambda x: x.mean(axis=1, keepdim=True))
    assert agreement(network, scene(448, 448)[0], 256) > 100


@pytest.mark.parametrize(
    ("name", "options"),
    [("antn", {}), ("routed", {"sure": 1}), ("aod_net", {"before": "clahe", "after": "dcp"})],
    ids=str,
)
def test_grids_routes_and_chains_follow_the_whole_image(name, options, stirred):
    assert agreement(stirred(name, **options), scene(450, 600)[0], 320) > 38


def test_a_trained_ffa_net_agrees_to_40_db(stirred):
    network, (hazy, clear) = stirred("ffa_net").train(), scene(24, 32)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(40):
        optimiser.zero_grad()
        F.l1_loss(network(hazy), clear).backward()
        optimiser.step()
    assert F.l1_loss(network(hazy), clear) < F.l1_loss(hazy, clear) / 2
    assert agreement(network.eval(), scene(400, 200)[0], 256) > 40


def test_only_what_would_not_fit_is_tiled(stirred, monkeypatch):
    monkeypatch.setattr(memory, "_within_container", lambda _: 64 * 2**30)
    small, large = (
        memory.MemoryBudget(stirred(name), torch.device("cpu")) for name in ("aod_net", "ffa_net")
    )
    # FFA-Net holds its three groups' results, and a few more maps of 64 floats.
    assert 5 * 256 < large.bytes_per_pixel < 12 * 256
    assert small.tile_side(5000 * 3000) is large.tile_side(1600 * 1200) is None
    assert large.tile_side(5000 * 3000) ** 2 * large.bytes_per_pixel <= 2 * 2**30
    monkeypatch.setattr(memory, "_within_container", lambda _: 2 * 2**30)
    assert memory.MemoryBudget(stirred("ffa_net"), torch.device("cpu")).tile_side(1600 * 1200)
