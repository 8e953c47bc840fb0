"""The arithmetic that a dehazer spends on one image."""

import copy

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_macs(network: nn.Module, height: int = 256, width: int = 256) -> int:
    """Multiply-accumulates in the convolutions, matrix products and attention of one forward pass."""
    try:
        return _count(network, height, width, "meta")
    except (RuntimeError, TypeError):
        # Shapes alone do not run a network that branches on pixel values or hands them to OpenCV.
        return _count(network, height, width, "cpu")


def _count(network: nn.Module, height: int, width: int, device: str) -> int:
    network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0)).to(device)
    # The counter has no formula for the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(image)
    return int(counter.get_total_flops()) // 2
