import pytest
import torch
import torch.nn.functional as F

import sweeps
from data_shards.errors import InputError
from lightning_modules.training.supervisor import Supervisor
from lightning_modules.weights.checkpoints import load_dehazer
from tests.lightning_modules.training_steps import built, same_weights, scenes, train_on, veiled

SMALL = {"name": "cyclegan", "width": 4, "blocks": 1}


def test_the_size_is_that_of_one_nine_block_generator():
    def layer(inputs, outputs, kernel):
        return (inputs * kernel**2 + 1) * outputs

    down = layer(3, 64, 7) + layer(64, 128, 3) + layer(128, 256, 3)
    up = layer(256, 128, 3) + layer(128, 64, 3) + layer(64, 3, 7)
    with torch.device("meta"):
        assert built(name="cyclegan").parameter_count() == down + 18 * layer(256, 256, 3) + up


@pytest.mark.parametrize("batch", [1, 2])
def test_a_steps_own_clear_images_play_no_part_in_it(batch):
    first, hazy = (veiled(scenes(batch), 0.5), scenes(batch)), veiled(scenes(batch, 1), 0.5)
    own, other = (
        train_on(built(**SMALL), "network", [first, (hazy, scenes(batch, seed))]) for seed in (1, 2)
    )
    assert same_weights(own, other)
    other_earlier = train_on(built(**SMALL), "network", [(first[0], scenes(batch, 2)), (hazy, first[1])])
    assert not same_weights(own, other_earlier)


def test_which_images_belong_together_changes_nothing():
    clear = scenes(2)
    paired, swapped = (
        train_on(built(**SMALL), "network", [(veiled(clear, 0.5), side)] * 3, optimizer="sgd")
        for side in (clear, clear.flip(0))
    )
    for ours, theirs in zip(paired.parameters(), swapped.parameters(), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-6)


def test_it_learns_to_close_the_cycle_and_to_remove_haze():
    steps = [(veiled(scenes(2, seed), 0.4), scenes(2, seed)) for seed in range(61)]
    (hazy, clear), untrained = steps[0], built(**SMALL)
    network = train_on(built(**SMALL), "network", steps[1:], lr=0.01)
    before, after = (F.l1_loss(each.generators["to_hazy"](each(hazy)), hazy) for each in (untrained, network))
    assert after < before / 2
    assert F.l1_loss(network(hazy), clear) < F.l1_loss(hazy, clear) * 0.7
    assert not same_weights(network.discriminators, untrained.discriminators)


@pytest.mark.parametrize("crop", [24, "full"])
def test_an_interrupted_run_ends_with_the_same_weights(sweep_file, monkeypatch, crop):
    settings = {"crop": crop, "batch": 2, "steps": 6, "augment": "flip_rotate", "ema": 0.5}
    path = sweep_file("resources: {checkpoint_seconds: 1e-9}", model={**SMALL, "history": 3}, **settings)
    straight = sweeps.train(path, "straight").rows[0]
    between_steps, steps = Supervisor.after_step, []

    def interrupt_once(self):
        between_steps(self)
        steps.append(self.method.steps_done)
        if len(steps) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Supervisor, "after_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        sweeps.train(path, "stopped")
    resumed = sweeps.train(path, "stopped").rows[0]
    assert steps == [1, 2, 3, 4, 5, 6]
    assert same_weights(load_dehazer(straight.checkpoint), load_dehazer(resumed.checkpoint))


def test_a_crop_too_small_for_the_discriminator_is_refused(sweep_file):
    with pytest.raises(InputError, match="at least 24"):
        sweeps.train(sweep_file(model=SMALL, crop=23))
