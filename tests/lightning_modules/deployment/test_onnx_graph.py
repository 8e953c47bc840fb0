import onnxruntime
import pytest
import skimage.data
import torch

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer
from lightning_modules.deployment.onnx_graph import checked_graph
from lightning_modules.networks import NETWORKS

DECLINING = ("clahe", "dip", "retinex")
CASES = [
    *((name, {}) for name in NETWORKS.names() if name not in DECLINING),
    ("antn", {"grid": "16px"}),
    ("aod_net", {"before": "dcp", "after": "dcp"}),
]


def assert_agrees(dehazer, images):
    session = onnxruntime.InferenceSession(checked_graph(dehazer)[0], providers=["CPUExecutionProvider"])
    for image in images:
        with torch.no_grad():
            expected = dehazer(image).clamp(0, 1)
        (found,) = session.run(["dehazed"], {"hazy": image.numpy()})
        torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_onnx_runtime_agrees_on_another_photo_at_other_odd_sizes(name, options, stirred):
    photo = torch.from_numpy(skimage.data.astronaut() // 2 + 100).permute(2, 0, 1)[None] / 255
    assert_agrees(stirred(name, **options), [photo[..., :111:3, ::5], photo[..., :9, :5]])


def test_a_routed_graph_takes_routes_that_its_trace_did_not(stirred):
    routed = stirred("routed")
    dark, bright = torch.rand(1, 3, 33, 35) / 10, 1 - torch.rand(1, 3, 35, 33) / 10
    routed.classifier.forward = lambda x: 50 * (x.mean((2, 3)) - 0.2) * torch.tensor([0, -1, 1])
    assert [routed.shares(x).tolist() for x in (dark, bright)] == [[[0, 1, 0]], [[0, 0, 1]]]
    assert_agrees(routed, [dark, bright])


@pytest.mark.parametrize("name", DECLINING)
def test_a_method_that_is_no_graph_declines_alone_and_in_a_chain(name, stirred):
    with pytest.raises(InputError, match=name):
        checked_graph(stirred(name))
    with pytest.raises(InputError, match=f"{name}.*before=none"):
        checked_graph(stirred("aod_net", before=name))


def test_a_branch_on_the_size_that_tracing_froze_is_caught():
    class Branching(Dehazer):
        def forward(self, hazy):
            return hazy if hazy.shape[2] < 100 else hazy / 2

    with pytest.raises(InputError, match="at 97x131 ONNX Runtime differs"):
        checked_graph(Branching())
