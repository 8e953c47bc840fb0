import pytest

from data_shards.errors import InputError
from sweeps.config.mixtures import resolve_mixture

SIZES = {"big": 3600, "small": 100, "tiny": 25}


@pytest.mark.parametrize(
    ("written", "weights"),
    [
        ("5:1:0", [5, 1, 0]),
        ("5 : 1 : 0", [5, 1, 0]),
        ("0.7:0.2:0.1", [7, 2, 1]),
        ({"tiny": 1, "big": 3}, [3, 0, 1]),
        ("small", [0, 1, 0]),
        ("equal", [1, 1, 1]),
        ("natural", [3600, 100, 25]),
        ({"temperature": 2}, [60, 10, 5]),
        ({"temperature": 1e-9}, [1, 0, 0]),
    ],
)
def test_each_way_of_writing_a_mixture(written, weights):
    expected = {name: weight / sum(weights) for name, weight in zip(SIZES, weights, strict=True) if weight}
    assert resolve_mixture(written, SIZES, 100)[0] == pytest.approx(expected)


def test_a_schedule_takes_steps_and_shares_of_the_steps():
    schedule = resolve_mixture({"schedule": {"50%": "tiny", "10": "1:1:0"}}, SIZES, 200)
    assert list(schedule.items()) == [(10, {"big": 0.5, "small": 0.5}), (100, {"tiny": 1})]


@pytest.mark.parametrize(
    "written",
    [
        "1:nan:1",
        "1:inf:1",
        "1::1",
        {"big": True},
        {"temperature": 0},
        {"schedule": {"300": "big"}},
        {"schedule": []},
    ],
)
def test_a_meaningless_mixture_is_refused(written):
    with pytest.raises(InputError):
        resolve_mixture(written, SIZES, 200)
