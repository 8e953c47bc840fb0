import random

from cluster.common.machine import Node
from cluster.ray.gpu_shares import spread_shares


def test_rays_best_fit_puts_the_shares_on_the_cards_evenly():
    chance = random.Random(0)
    for _ in range(300):
        cards, per_card = chance.randint(1, 8), chance.randint(2, 13)
        slots = chance.randint(1, cards * per_card)
        free, tasks = [10_000] * cards, [0] * cards
        for share in spread_shares([Node(128, cards, 0)], slots, 1, 1 / per_card):
            units = round(share * 10_000)
            card = min((card for card in range(cards) if free[card] >= units), key=free.__getitem__)
            free[card], tasks[card] = free[card] - units, tasks[card] + 1
        assert (sum(tasks), max(tasks) - min(tasks) <= 1) == (slots, True)


def test_a_card_whose_node_has_no_core_left_is_not_waited_for():
    assert spread_shares([Node(16, 1, 0), Node(4, 3, 0)], 3, 4, 0.25) == [0.5001, 0.5001, 0.25]


def test_whole_cards_and_very_small_shares_are_asked_for_as_they_are():
    assert spread_shares([Node(8, 4, 0)], 2, 1, 1) == [1, 1]
    assert spread_shares([Node(64, 1, 0)], 20, 1, 0.05) == [0.05] * 20
