import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open

from lightning_modules.layers.backbones import DEFAULT_BACKBONE
from lightning_modules.losses.base import Comparison
from lightning_modules.losses.weighted import WeightedLoss

WEIGHTS = try_to_load_from_cache(DEFAULT_BACKBONE, "model.safetensors")
pytestmark = pytest.mark.skipif(
    not isinstance(WEIGHTS, str), reason=f"{DEFAULT_BACKBONE} is not in the hub cache; `make test` fetches it"
)


def vgg16_stages(image):
    """VGG-16 up to each pooling, straight from the weight file."""
    stages = []
    with safe_open(WEIGHTS, "pt") as file:
        for layers in ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)):
            for layer in layers:
                weight, bias = (file.get_tensor(f"features.{layer}.{part}") for part in ("weight", "bias"))
                image = F.conv2d(image, weight, bias, padding=1).relu()
            stages.append(image)
            image = F.max_pool2d(image, 2)
    return stages


@pytest.fixture
def images():
    return torch.rand(3, 1, 3, 32, 35, generator=torch.Generator().manual_seed(0)).unbind()


@pytest.mark.parametrize("normalise", [False, True])
def test_perceptual_is_the_mean_squared_error_of_three_vgg_stages(images, normalise):
    loss = WeightedLoss({"perceptual": {"weight": 1, "normalise": normalise}})
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    output, clear, _ = (vgg16_stages((image - mean) / deviation if normalise else image) for image in images)
    expected = sum(F.mse_loss(output[stage], clear[stage]) for stage in range(3)) / 3
    assert loss(Comparison(*images)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_contrastive_is_the_weighted_ratio_of_distances(images):
    stages = zip((1 / 32, 1 / 16, 1 / 8, 1 / 4, 1), *map(vgg16_stages, images), strict=True)
    expected = sum(
        weight * F.l1_loss(output, clear) / F.l1_loss(output, hazy) for weight, output, clear, hazy in stages
    )
    loss = WeightedLoss({"contrastive": {"weight": 1}})
    assert loss(Comparison(*images)).item() == pytest.approx(expected.item(), rel=1e-4)


def test_contrastive_stays_bounded_for_a_network_that_starts_as_the_identity(images):
    _, clear, hazy = images
    output = hazy.clone().requires_grad_()
    value = WeightedLoss({"contrastive": {"weight": 1}})(Comparison(output, clear, hazy))
    value.backward()
    assert value < 150
    assert 0 < output.grad.abs().max() < 100


@pytest.mark.parametrize("name", ["perceptual", "contrastive"])
def test_the_backbone_is_shared_between_trials_and_stays_out_of_checkpoints(name, images):
    first, second = (WeightedLoss({name: {"weight": weight}}) for weight in (1, 2))
    assert first.losses[0].backbone is second.losses[0].backbone
    assert first.state_dict() == {}
    smallest = Comparison(*(image[..., : first.smallest_side, : first.smallest_side] for image in images))
    with torch.autocast("cpu"):
        doubled = second(smallest)
    assert doubled == 2 * first(smallest)
