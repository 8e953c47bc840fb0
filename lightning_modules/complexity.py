"""Counts the multiply-accumulates (MACs) that a dehazer needs for one image."""

import copy

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_macs(network: nn.Module, height: int = 256, width: int = 256) -> int:
    """Count the MACs of `network`'s convolutions, matrix products and attention on one image of this size."""
    try:
        return _count(network, height, width, "meta")
    except (RuntimeError, TypeError):
        # Meta tensors cannot run a network that branches on pixel values or passes them to OpenCV.
        return _count(network, height, width, "cpu")


def _count(network: nn.Module, height: int, width: int, device: str) -> int:
    network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0)).to(device)
    # The counter has no formula for the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(image)
    return int(counter.get_total_flops()) // 2
