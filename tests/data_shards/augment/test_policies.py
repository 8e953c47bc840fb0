import json

import pytest

from data_shards.augment.policies import POLICIES, resolve_policy
from data_shards.errors import InputError


@pytest.mark.parametrize("spec", [*POLICIES, {"policy": "upright", "vflip": 1, "rotate": {"degrees": 5}}])
def test_a_resolved_policy_is_plain_data_that_resolves_to_itself(spec):
    resolved = resolve_policy(spec)
    assert resolve_policy(json.loads(json.dumps(resolved))) == resolved


def test_operations_change_the_named_policy_and_gain_their_defaults():
    assert resolve_policy({"policy": "flip_rotate", "vflip": 0, "rotate": 0.3}) == {
        "hflip": {"p": 0.5},
        "quarter_turns": {"p": 0.75},
        "rotate": {"p": 0.3, "degrees": 10},
    }


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("none", {}),
        ("upright", {"hflip": {}, "mixup": 0}),
        ({"vflip": 1, "hflip": 0.5}, {"policy": "upright", "vflip": {"p": 1.0}}),
    ],
)
def test_equal_policies_serialise_alike(one, other):
    assert json.dumps(resolve_policy(one)) == json.dumps(resolve_policy(other))


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ("uprite", (), "Did you mean 'upright'"),
        (["hflip"], (), "not a policy"),
        ({"policy": "flips"}, ("policy",), "flip_rotate"),
        ({"color": 0.5}, ("color",), "Did you mean 'colour'"),
        ({"hflip": 1.5}, ("hflip",), "less than or equal to 1"),
        ({"hflip": True}, ("hflip",), "number"),
        ({"rotate": {"degree": 5}}, ("rotate", "degree"), "Did you mean 'degrees'"),
        ({"scale": {"factor": 9}}, ("scale", "factor"), "less than or equal to 2"),
    ],
)
def test_mistakes_name_their_field(spec, field, words):
    with pytest.raises(InputError, match=words) as caught:
        resolve_policy(spec)
    assert caught.value.field == field
