import pytest
import torch
from torch import nn

from lightning_modules.networks import dehazeformer, mb_taylorformer
from lightning_modules.networks.building import build_model, resolve_model

SMALL = {
    "antn": {"width": 8},
    "cyclegan": {"width": 4, "blocks": 1},
    "dncnn_vi": {"depth": 3, "width": 8},
    "ffa_net": {"blocks": 1},
    "ktdn": {"encoder": "tiny"},
    "routed": {"mild": "dcp", "dense": "aod_net", "width": 4},
}


@pytest.fixture
def stirred(monkeypatch):
    """Builds a small dehazer whose every layer counts. Fresh ones are close to the identity."""
    monkeypatch.setitem(mb_taylorformer.DEPTHS, "b", (1, 0, 0, 1))
    monkeypatch.setitem(mb_taylorformer.BRANCHES, "b", (1, 1, 1, 2))
    monkeypatch.setitem(
        dehazeformer.VARIANTS, "t", dehazeformer.Variant(24, (1, 1, 2, 1, 1), (0, 1, 1, 0, 0))
    )

    def build(name, **options):
        torch.manual_seed(0)
        dehazer = build_model(resolve_model({"name": name, **SMALL.get(name, {}), **options}))
        if name == "convir":
            dehazer.decoders = nn.ModuleList(nn.Identity() for _ in dehazer.decoders)
            dehazer.encoders[0] = dehazer.encoders[1] = nn.Identity()
        for parameter in dehazer.parameters():
            parameter.data += 0.01 * torch.randn_like(parameter)
        return dehazer.eval()

    return build
