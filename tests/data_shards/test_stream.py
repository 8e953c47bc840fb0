import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from data_shards.augment import OPERATIONS
from data_shards.errors import InputError
from data_shards.storage.cache import ImageCache
from data_shards.storage.pairs import PairReader
from data_shards.stream.mixed_stream import MixedStream
from tests.data_shards.small_shards import hazed, noise, same, shard_noise, shard_scenes, uncached

EVERYTHING = dict.fromkeys(OPERATIONS.names(), 0.5)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream")
    locations = {
        "large": shard_noise(folder / "large", count=11),
        "small": shard_noise(folder / "small", count=5, seed=1),
        "uneven": shard_scenes(folder / "uneven", [noise(0, 32, 48), noise(1, 50, 36), noise(2, 40, 40)]),
    }
    cache = ImageCache(folder / "cache", 10**7)
    return {name: PairReader(location, "all", cache=cache) for name, location in locations.items()}


def stream(sources, weights=None, **options):
    defaults = {"batch": 4, "crop": 16, "seed": 0, "augment": dict.fromkeys(sources, EVERYTHING)}
    return MixedStream(sources, {0: weights or dict.fromkeys(sources, 1)}, **defaults | options)


def crops_of(batches, name, steps):
    source = batches.names.index(name)
    return np.concatenate([(batch := batches[step]).hazy[batch.source == source] for step in range(steps)])


def test_a_batch_names_the_pair_that_each_sample_shows(sources):
    batches = stream(sources, batch=6, augment=dict.fromkeys(sources, "none"))
    batch = batches[3]
    assert (batch.hazy.shape, batch.clear.dtype) == ((6, 16, 16, 3), np.uint8)
    assert batch.source.dtype == batch.pair.dtype == batch.size.dtype == np.int64
    assert batch.size.tolist() == [[16, 16]] * 6
    assert np.array_equal(batch.hazy, hazed(batch.clear))
    for crop, source, pair in zip(batch.clear, batch.source, batch.pair, strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(
            sources[batches.names[source]][pair][1], crop.shape
        )
        assert (windows == crop).all(axis=(2, 3, 4, 5)).sum() == 1


def test_five_to_one_to_zero_is_delivered(sources):
    batches = stream(sources, {"large": 5, "small": 1}, augment={})
    assert Counter(np.concatenate([batches[step].source for step in range(150)])) == {0: 500, 1: 100}


def test_a_schedule_moves_from_one_source_to_another(sources):
    batches = MixedStream(sources, {10: {"large": 7}, 30: {"small": 1}}, batch=10, crop=8, seed=0)
    delivered = np.cumsum([(batches[step].source == 1).sum() for step in range(40)])
    assert np.abs(delivered - 10 * np.interp(range(40), [10, 30], [0, 1]).cumsum()).max() < 1


@pytest.mark.parametrize("crop", [16, "full"])
def test_a_batch_depends_on_seed_and_step_alone(sources, crop):
    steps = [0, 1, 2, 400, 2100]
    batches = stream(sources, crop=crop)
    expected = {step: batches[step] for step in steps}
    from_shards = {name: uncached(reader.location) for name, reader in sources.items()}
    for other in (batches, pickle.loads(pickle.dumps(batches)), stream(from_shards, crop=crop)):
        assert all(same(other[step], expected[step]) for step in reversed(steps))
    assert not same(stream(sources, crop=crop, seed=1)[0], expected[0])


@pytest.mark.parametrize("crop", [16, "full"])
@pytest.mark.parametrize("world_size", [2, 4])
def test_ranks_take_slices_of_one_batch(sources, crop, world_size):
    ranks = [stream(sources, crop=crop, rank=rank, world_size=world_size) for rank in range(world_size)]
    for step in range(4):
        joined = map(np.concatenate, zip(*(rank[step] for rank in ranks), strict=True))
        assert same(joined, stream(sources, crop=crop)[step])


def test_a_sources_crops_ignore_the_mixture_the_batch_and_the_other_sources(sources):
    alone = crops_of(stream({"small": sources["small"]}, batch=3), "small", 10)
    mixed = crops_of(stream(sources, {"large": 3, "small": 1}, batch=8), "small", 15)
    assert np.array_equal(alone, mixed)


def test_a_later_stage_continues_each_sequence(sources):
    whole = crops_of(stream(sources, {"small": 1}), "small", 135)
    later = crops_of(stream(sources, {"small": 1}, drawn={"small": 500}), "small", 10)
    assert np.array_equal(later, whole[500:])


def test_each_pass_is_a_fresh_permutation(sources):
    batches = stream(sources, {"large": 1}, batch=11, augment={})
    passes = [tuple(batches[step].pair) for step in range(120)]
    assert all(sorted(order) == list(range(11)) for order in passes)
    assert len(set(passes)) == 120


def test_augmentation_leaves_order_and_positions_paired(sources):
    def first_batch(policy):
        return stream(sources, {"large": 1}, batch=32, augment={"large": policy})[0]

    assert np.array_equal(first_batch("none").pair, first_batch(EVERYTHING).pair)
    assert np.array_equal(first_batch({"hflip": 0.5, "vflip": 1}).hazy, first_batch("upright").hazy[:, ::-1])


def test_the_default_policy_is_upright(sources):
    upright = stream(sources, batch=16, augment=dict.fromkeys(sources, "upright"))
    assert same(stream(sources, batch=16, augment={})[0], upright[0])


def test_unequal_whole_images_are_padded_with_zeros(sources):
    batch = stream(sources, {"uneven": 1}, batch=3, crop="full", augment={"uneven": "none"})[0]
    assert batch.hazy.shape == (3, 50, 48, 3)
    for hazy, clear, pair, (height, width) in zip(
        batch.hazy, batch.clear, batch.pair, batch.size, strict=True
    ):
        padding = (0, 50 - height), (0, 48 - width), (0, 0)
        assert same((hazy, clear), (np.pad(image, padding) for image in sources["uneven"][pair]))


@pytest.mark.parametrize(
    ("weights", "options", "field"),
    [
        ({"large": -1, "small": 2}, {}, ("mixture", "large")),
        ({"large": float("nan")}, {}, ("mixture", "large")),
        ({"lage": 1}, {}, ("mixture", "lage")),
        ({"large": 0}, {}, ("mixture",)),
        (None, {"world_size": 3}, ("batch",)),
        (None, {"augment": {"small": {"hflip": 2}}}, ("augment", "small", "hflip")),
    ],
)
def test_mistakes_name_their_field(sources, weights, options, field):
    with pytest.raises(InputError) as caught:
        stream(sources, weights, **options)
    assert caught.value.field == field


def test_an_empty_source_is_refused_only_if_it_has_weight(sources):
    small = sources["small"]
    both = {"small": small, "empty": uncached(small.location, masked=[pair.key for pair in small.pairs])}
    assert not stream(both, {"small": 1})[0].source.any()
    with pytest.raises(InputError, match="empty has no pairs"):
        stream(both)


def test_the_stream_imports_no_torch():
    script = "import sys, data_shards.stream.mixed_stream; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
