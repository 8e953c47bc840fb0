import torch
import torch.nn.functional as F
from torch import nn

from lightning_modules.complexity import count_macs


class Attending(nn.Module):
    def __init__(self, reads_pixels):
        super().__init__()
        self.reads_pixels = reads_pixels

    def forward(self, image):
        tokens = image.flatten(2).mT[:, None].contiguous()
        if self.reads_pixels and image.max() > 1:
            return image
        return F.scaled_dot_product_attention(tokens, tokens, tokens)


def test_convolutions_are_counted_at_a_size_too_large_to_compute():
    network = nn.Sequential(nn.Conv2d(3, 512, 3, padding=1), nn.Conv2d(512, 512, 5, 2, 2, groups=512))
    assert count_macs(network, 4000, 6000) == 4000 * 6000 * 512 * 27 + 2000 * 3000 * 512 * 25


def test_attention_counts_alike_whether_or_not_the_network_needs_real_pixels():
    assert count_macs(Attending(False), 4, 5) == count_macs(Attending(True), 4, 5) == 2 * 20 * 20 * 3


def test_counting_changes_neither_the_network_nor_the_rng():
    network = nn.Sequential(nn.BatchNorm2d(3), Attending(True))
    state = torch.get_rng_state()
    count_macs(network, 4, 5)
    assert (network.training, network[0].weight.requires_grad, network[0].num_batches_tracked) == (
        True,
        True,
        0,
    )
    assert torch.equal(state, torch.get_rng_state())
