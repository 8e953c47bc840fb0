import random
import tracemalloc
from collections import Counter
from fractions import Fraction

import pytest

from data_shards.stream import quotas
from data_shards.stream.quotas import Quotas


def exact_shares(schedule, step):
    before = max((knot for knot in schedule if knot <= step), default=min(schedule))
    after = min((knot for knot in schedule if knot >= step), default=max(schedule))
    first, last = (
        [Fraction(w) / sum(map(Fraction, schedule[k])) for w in schedule[k]] for k in (before, after)
    )
    along = Fraction(step - before, after - before) if after > before else 0
    return [one + (other - one) * along for one, other in zip(first, last, strict=True)]


def random_schedule(generator, steps):
    sources = generator.randint(1, 10)

    def weights():
        choices = [0, 0, 1, generator.randint(1, 20), generator.random(), 10 ** generator.uniform(-5, 2)]
        row = [generator.choice(choices) for _ in range(sources)]
        return row if any(row) else weights()

    return {knot: weights() for knot in generator.sample(range(steps), generator.choice([1, 1, 2, 3, 6]))}


@pytest.mark.parametrize("seed", range(40))
def test_every_prefix_is_within_tijdemans_bound(seed, monkeypatch):
    monkeypatch.setattr(quotas, "BLOCK", 97)  # Many windows then cross the end of a block.
    generator = random.Random(seed)
    batch = generator.choice([1, 2, 7])
    steps = 500 // batch
    schedule = random_schedule(generator, steps)
    assigned = Quotas(schedule, batch)
    used = sum(map(any, zip(*schedule.values(), strict=True)))
    bound = 1 - Fraction(1, max(2, 2 * used - 2)) + Fraction(1, 1000)
    owed, given = Counter(), Counter()
    for step in range(steps):
        shares = exact_shares(schedule, step)
        for position in range(step * batch, (step + 1) * batch):
            source, number = assigned[position]
            assert number == given[source]
            given[source] += 1
            owed.update(dict(enumerate(shares)))
            assert all(abs(given[index] - owed[index]) <= bound for index in owed)


@pytest.mark.parametrize("seed", range(5))
def test_block_size_does_not_change_the_order(seed, monkeypatch):
    schedule = random_schedule(random.Random(seed), 300)
    whole = Quotas(schedule, 2)
    expected = [whole[position] for position in range(700)]
    monkeypatch.setattr(quotas, "BLOCK", 50)
    pieces = Quotas(schedule, 2)
    assert [pieces[position] for position in range(700)] == expected


def test_five_to_one_to_zero_is_exact_in_every_six():
    assigned = Quotas({0: [5, 1, 0]}, 4)
    for start in range(0, 30_000, 6):
        assert Counter(assigned[start + offset][0] for offset in range(6)) == {0: 5, 1: 1}


def test_an_unused_source_changes_nothing():
    two, three = Quotas({0: [0.3, 0.7]}, 2), Quotas({0: [0.3, 0.7, 0]}, 2)
    assert all(two[position] == three[position] for position in range(1000))


def test_positions_may_be_read_in_any_order():
    schedule = {0: [9, 1, 0.01], 5000: [1, 3, 2]}
    positions = random.Random(0).sample(range(40_000), 12)
    forward, jumping = Quotas(schedule, 4), Quotas(schedule, 4)
    assert {p: forward[p] for p in sorted(positions)} == {p: jumping[p] for p in positions}


def test_memory_does_not_grow_with_the_position():
    assigned = Quotas({0: [1, 2, 3]}, 8)
    tracemalloc.start()
    assigned[2 * quotas.BLOCK], assigned[3 * quotas.BLOCK]
    early = tracemalloc.get_traced_memory()[0]
    source, number = assigned[120_000]
    late = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert number == 20_000 * (source + 1)
    assert late - early < 100_000
