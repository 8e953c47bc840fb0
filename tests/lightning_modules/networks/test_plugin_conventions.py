"""Plugin networks that return several outputs, or that work in another range than [0, 1]."""

import copy

import pytest
import torch
import torch.nn.functional as F

from data_shards.common.plugins.code import Code, using
from data_shards.errors import InputError
from lightning_modules.networks.building import build_model, resolve_model
from tests.lightning_modules.training_steps import scenes, train_on, veiled

NET = """\
from collections import namedtuple
from torch import nn
Named = namedtuple("Named", "rough fine")
class Net(nn.Module):
    def __init__(self, trained="full", scored=None):
        super().__init__()
        self.heads = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))
        self.trained, self.scored = trained, scored or trained
    def images(self, x):
        return [head(x[..., ::step, ::step]) for head, step in zip(self.heads, (1, 1, 2, 4))]
    def forward(self, x):
        full, other, half, quarter = self.images(x)
        depth, light = other[:, :1], other.mean((2, 3), keepdim=True)
        return eval(self.trained if self.training else self.scored)
def takes_the_names(input_range=1, output_key="own"):
    network = nn.Conv2d(3, 3, 1)
    network.got = input_range, output_key
    return network
"""
FULL, OTHER, HALF, QUARTER = range(4)


@pytest.fixture(autouse=True)
def _plugins():
    names = ["net.py:Net", "net.py:takes_the_names"]
    with using(Code(names=names, files={"net.py": NET.encode()}, origins={"net.py": "net.py"})):
        yield


def resolved(**options):
    return resolve_model({"name": "net.py:Net", **options})


def built(**options):
    torch.manual_seed(0)
    return build_model(resolved(**options))


@pytest.mark.parametrize(
    ("options", "supervised"),
    [
        ({"trained": "[quarter, half, full]"}, [QUARTER, HALF]),
        ({"trained": "full, half, quarter", "scored": "full"}, [HALF, QUARTER]),
        ({"trained": "{'a': depth, 'b': full, 'c': light, 'd': 0.5, 'e': None}"}, []),
        ({"trained": "{'scales': [half, (full,)], 'depth': depth}"}, [HALF]),
        ({"trained": "other, full, half", "output_key": 1}, [HALF]),
        ({"trained": "other, full", "scored": "[full]", "output_key": 1}, []),
        ({"trained": "other, full", "scored": "full", "output_key": -1, "also_supervise": [0]}, [OTHER]),
        ({"trained": "Named(other, full)", "output_key": "fine"}, []),
        ({"trained": "{'a/b': full, 'c': other}", "output_key": "a/b"}, []),
        ({"trained": "{'x': [other, full]}", "output_key": "x/-1", "also_supervise": ["x/0"]}, [OTHER]),
        ({"trained": "[quarter, half, full]", "also_supervise": []}, []),
    ],
    ids=str,
)
def test_a_step_is_that_of_a_plain_loop_over_the_right_outputs(options, supervised):
    dehazer, clear = built(**options), (scenes(2) * 255).round() / 255
    hazy, plain = (veiled(clear, 0.6) * 255).round() / 255, copy.deepcopy(dehazer.network)
    images, optimizer = plain.images(hazy), torch.optim.SGD(plain.parameters(), 0.1)
    for image in (images[index] for index in [FULL, *supervised]):
        F.l1_loss(image, F.interpolate(clear, image.shape[2:], mode="bilinear")).backward()
    optimizer.step()
    train_on(dehazer, "network", [(hazy, clear)], optimizer="sgd", lr=0.1, schedule="constant")
    torch.testing.assert_close(dehazer.network.state_dict(), plain.state_dict())
    torch.testing.assert_close(dehazer(hazy), plain.images(hazy)[FULL])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trained": "half, other, full"}, r"net\.py:11: Net returned a tuple .* `output_key` .* 1 or 2\."),
        ({"trained": "{'a': [full], 'b': other}"}, r"a dict \(a: a list .* with a/0 or b\."),
        ({"trained": "half, full", "output_key": 0}, r"`output_key: 0` names no image .* Make it 1\."),
        ({"trained": "{'out': full}", "output_key": "oot"}, r"Make it out\."),
        ({"trained": "half, depth"}, "Return a floating-point tensor of the input's shape"),
        ({"trained": "full, half, 1 - half"}, r"`also_supervise: \[1, 2\]`"),
        ({"trained": "full, half, depth", "also_supervise": [2]}, r"2 names no image .* Choose from: 1\."),
        ({"input_range": [1, -1]}, "is not a range"),
        ({"input_range": [0, True]}, "is not a range"),
        ({"output_range": {"mean": [0.5, 0.5], "std": 1}}, "is not a range"),
        ({"input_range": {"mean": 0.5, "std": 0}}, "is not a range"),
        ({"input_rang": [-1, 1]}, "Did you mean 'input_range'"),
    ],
    ids=str,
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(options, message):
    with pytest.raises(InputError, match=message):
        built(**options).train()(scenes(2))


def test_padding_is_cropped_from_every_scale():
    dehazer = built(trained="quarter, half, full", pad_to=16).train()
    for height, width in torch.randint(5, 40, (20, 2), generator=torch.Generator().manual_seed(0)).tolist():
        hazy = torch.rand(1, 3, height, width)
        found, images = dehazer.predict(hazy), dehazer.network.images(hazy)
        expected = [images[index] for index in (FULL, QUARTER, HALF)]
        torch.testing.assert_close([found.image, *found.smaller], expected)


MEAN, STD = (torch.tensor(each).view(3, 1, 1) for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        ({"input_range": [-1, 1]}, lambda x: x * 2 - 1, lambda y: y * 0.5 + 0.5),
        ({"input_range": [0, 255]}, lambda x: x * 255, lambda y: y / 255),
        ({"input_range": "imagenet"}, lambda x: (x - MEAN) / STD, lambda y: y * STD + MEAN),
        (
            {"input_range": {"mean": 0.6, "std": 0.2}, "output_range": [0, 1]},
            lambda x: 5 * x - 3,
            lambda y: y,
        ),
        ({"output_range": [-1, 1]}, lambda x: x, lambda y: (y + 1) / 2),
    ],
)
def test_every_output_is_converted_as_the_authors_scripts_do(options, before, after):
    dehazer, hazy = built(trained="full, half", **options).train(), scenes(2)
    found, images = dehazer.predict(hazy), dehazer.network.images(before(hazy))
    torch.testing.assert_close([found.image, *found.smaller], [after(images[FULL]), after(images[HALF])])
    assert dehazer.state_dict().keys() == built().state_dict().keys()


def test_it_compiles_as_one_graph():
    options = {"input_range": [-1, 1], "pad_to": 8, "output_key": "1/-1"}
    dehazer, hazy = built(**options).train(), scenes(2, side=20)
    images = dehazer.network.images
    dehazer.network.forward = lambda x: ({"half": images(x)[HALF]}, images(x)[1::-1])
    found = torch.compile(lambda x: dehazer.predict(x), backend="eager", fullgraph=True)(hazy)
    expected = dehazer.predict(hazy)
    torch.testing.assert_close([found.image, *found.smaller], [expected.image, *expected.smaller])


def test_options_that_change_nothing_are_not_stored_so_job_ids_stay():
    released = {"name": "net.py:Net", "trained": "full", "scored": None, "pad_to": 1}
    assert resolved() == resolved(input_range=[0, 1], output_range=[0, 1], output_key=None) == released
    assert resolved(input_range=[-1, 1], output_range=[-1.0, 1.0]) == released | {"input_range": [-1, 1]}


def test_a_constructor_keeps_arguments_that_share_these_names():
    model = resolve_model({"name": "net.py:takes_the_names", "input_range": 255})
    assert model == {"name": "net.py:takes_the_names", "input_range": 255, "output_key": "own", "pad_to": 1}
    dehazer, hazy = build_model(model), scenes(1)
    assert dehazer.network.got == (255, "own")
    torch.testing.assert_close(dehazer(hazy), dehazer.network(hazy))
