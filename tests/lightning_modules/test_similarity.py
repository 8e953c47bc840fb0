import pytest
import pytorch_msssim
import torch

from lightning_modules.layers import similarity as module
from lightning_modules.layers.similarity import similarity


@pytest.fixture(params=["opencv", "torch"])
def blur(request, monkeypatch):
    """Runs a test with the CPU's filter, and again with the one that other devices use."""
    if request.param == "torch":
        monkeypatch.setattr(module, "_blur", module._blur_with_torch)


def noisy_pair(shape):
    generator = torch.Generator().manual_seed(0)
    clear = torch.rand(shape, generator=generator)
    return 0.6 * clear + 0.6 * torch.rand(shape, generator=generator) - 0.05, clear


@pytest.mark.usefixtures("blur")
@pytest.mark.parametrize("shape", [(1, 3, 11, 11), (2, 3, 37, 12), (5, 3, 100, 101), (1, 1, 701, 400)])
def test_score_and_gradient_match_autograd_in_double_precision(shape):
    output, clear = noisy_pair(shape)
    output.requires_grad_()
    ours = similarity(output, clear).mean(1)
    reference = pytorch_msssim.ssim(output.double(), clear.double(), data_range=1, size_average=False)
    assert ours.tolist() == pytest.approx(reference.tolist(), abs=1e-5)

    upstream = torch.arange(1.0, shape[0] + 1)
    found, expected = (
        torch.autograd.grad(score @ upstream.to(score), output)[0] for score in (ours, reference)
    )
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.usefixtures("blur")
def test_identical_images_score_exactly_one_even_in_half_precision():
    image = noisy_pair((2, 3, 30, 30))[1].bfloat16()
    with torch.autocast("cpu"):
        assert similarity(image, image).eq(1).all()


def test_memory_layout_changes_neither_score_nor_gradient():
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        output, clear = (image.clone(memory_format=layout) for image in noisy_pair((2, 3, 20, 31)))
        score = similarity(output.requires_grad_(), clear).sum()
        results.append((score, *torch.autograd.grad(score, output)))
    torch.testing.assert_close(*results)


def test_a_device_without_numpy_is_never_asked_for_its_values():
    output = torch.empty(2, 3, 20, 31, device="meta", requires_grad=True)
    similarity(output, output.detach()).sum().backward()
    assert output.grad.shape == output.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    results = []
    for device in ("cpu", "cuda"):
        output, clear = (0.95 + 0.02 * image.to(device) for image in noisy_pair((2, 3, 64, 64)))
        score = similarity(output.requires_grad_(), clear).mean()
        results.append((score.cpu(), torch.autograd.grad(score, output)[0].cpu()))
    torch.testing.assert_close(*results)
