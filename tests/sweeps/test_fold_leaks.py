"""No fold trains on a scene that is held out, however the sources overlap. The true scenes are known here."""

import hashlib
import random
from types import SimpleNamespace

import pytest

from data_shards.storage.manifest import Manifest, Pair, StoredImage
from sweeps.planning.detection import detected_keys
from sweeps.planning.folds import FoldMaker, needs_folds
from sweeps.planning.sources import OpenSource, _mask_leaks


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def image(scene, frame, side, encoding):
    """Another encoding of a photo has other bytes, and a perceptual hash that differs in a few bits."""
    near = f"{int(digest(scene, frame, side), 16) ^ encoding:064x}"
    place = {"shard": "", "offset": 0, "length": 0, "height": 32, "width": 32}
    return StoredImage(
        path=str(scene), sha256=digest(scene, frame, side, encoding), perceptual_hash=near, **place
    )


def source(scenes, draw, role="train", val_is_default=True):
    """Every third scene is a clip. Each source has its first frame, and only some of the others."""
    held, encoding, pairs = max(1, len(scenes) // 10), draw.choice([0, 7, 448]), []
    for place, scene in enumerate(scenes):
        split = "test" if place < held else "val" if place < 2 * held else "train"
        for frame in [0, *(draw.sample(range(1, 6), 2) if scene % 3 == 0 else [])]:
            for copy in range(draw.choice([1, 1, 2])):
                hazy, clear = (image(scene, frame, side, encoding) for side in (f"hazy {copy}", "clear"))
                pairs.append(
                    Pair(key=str(len(pairs)), scene=digest(scene), split=split, hazy=hazy, clear=clear)
                )
    manifest = Manifest(shards=[], pairs=pairs, masks_scenes=True, val_is_default=val_is_default)
    return OpenSource("", manifest, role, set(), set())


def scenes_of(pairs):
    return {int(pair.clear.path) for pair in pairs}


def dealt(fixed, count=None, widen=True, reserved=None):
    _mask_leaks(fixed)
    names = [name for name, each in fixed.items() if needs_folds(each) and each.scored_pairs]
    return FoldMaker(fixed, reserved or {}).deal(names, count, widen, lambda _: True)


@pytest.mark.parametrize("seed", range(20))
def test_no_fold_trains_on_a_held_out_scene(seed):
    draw = random.Random(seed)
    everything = range(draw.choice([70, 150, 400]))
    fixed = {name: source(draw.sample(everything, draw.randint(12, 60)), draw) for name in "abc"}
    fixed["given"] = source(draw.sample(everything, 20), draw, val_is_default=False)
    fixed["whole"] = source(draw.sample(everything, 4), draw, role="test")
    # A sweep is refused if the fixed split trains on a detection photo, so this one is a validation scene.
    detected = scenes_of(fixed["a"].manifest.split("val")[:1])
    photos = [image(scene, 0, "clear", 1 << 40) for scene in detected]
    reserved = detected_keys(SimpleNamespace(photos=lambda _: photos), fixed)
    folds = dealt(fixed, draw.choice([None, None, 3]), draw.random() < 0.7, reserved)
    tests = [fixed["whole"].manifest.pairs, *(each.manifest.split("test") for each in fixed.values())]
    tested = set().union(*map(scenes_of, tests))
    assert len(folds) > 1
    for fold in folds:
        validated = set().union(*(scenes_of(fold[name].scored_pairs) for name in ("a", "b", "c", "given")))
        assert not validated & tested
        assert fold["given"].scored_pairs == fixed["given"].scored_pairs
        for name, each in fold.items():
            allowed = scenes_of(each.manifest.pairs) - validated - tested - detected
            assert scenes_of(each.training_pairs) == (allowed if each.role == "train" else set())
            assert each.manifest.split("test", each.swapped) == fixed[name].manifest.split("test")
            assert len(scenes_of(each.scored_pairs)) >= len(scenes_of(fixed[name].scored_pairs))
        # A continued run rebuilds the same masks from the swaps alone.
        assert FoldMaker(fixed, reserved).apply({name: each.swapped for name, each in fold.items()}) == fold
    for name, each in fixed.items():
        assert scenes_of(folds[0][name].scored_pairs) >= scenes_of(each.scored_pairs)


@pytest.mark.parametrize(
    ("scenes", "sizes"), [(5, [1] * 4), (12, [2] * 5), (30, [6] * 4), (150, [15] * 9), (200, [20])]
)
def test_folds_are_disjoint_and_suit_the_size_of_the_source(scenes, sizes):
    folds = [
        scenes_of(fold["a"].scored_pairs) for fold in dealt({"a": source(range(scenes), random.Random(0))})
    ]
    assert list(map(len, folds)) == sizes
    assert len(set().union(*folds)) == sum(sizes)


def test_sources_of_the_same_photos_hold_out_the_same_scenes():
    for fold in dealt({name: source(range(50), random.Random(name)) for name in "ab"}):
        assert scenes_of(fold["a"].scored_pairs) == scenes_of(fold["b"].scored_pairs)
        assert (len(scenes_of(fold["a"].scored_pairs)), fold["a"].masked) == (10, set())
