"""What `check` trains, and what it charges, for trials on several GPUs or on part of one."""

import json

import pytest

import sweeps
from lightning_modules.networks import NETWORKS
from sweeps.planning import checking


@pytest.fixture
def trained_shapes(monkeypatch):
    shapes, forward = set(), NETWORKS["aod_net"].forward

    def watched(self, hazy):
        if self.training:
            shapes.add((len(hazy), hazy.shape[2]))
        return forward(self, hazy)

    monkeypatch.setattr(NETWORKS["aod_net"], "forward", watched)
    return shapes


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(json.dumps({"kind": "slurm", "nodes": 1, "gpus_per_node": 4, "time": "1:00:00"}))
    return path


def test_a_login_node_trains_two_small_crops_and_gives_no_price(sweep_file, profile, trained_shapes):
    checked = sweeps.check(sweep_file("resources: {gpus_per_trial: 4}", batch=64, crop=256), cluster=profile)
    assert (trained_shapes, checked.seconds, checked.gpu_hours) == ({(2, 64)}, None, None)


def test_one_ranks_share_of_the_batch_is_timed(sweep_file, profile, trained_shapes):
    sweeps.check(sweep_file("resources: {gpus_per_trial: 0, workers_per_trial: 2}", batch=6), cluster=profile)
    assert trained_shapes == {(3, 16)}


@pytest.mark.parametrize(("gpus", "hours", "gpu_hours"), [(0.25, 2, 8), (1, 2, 8), (2, 4, 16)])
def test_sharing_a_card_is_not_free(sweep_file, profile, monkeypatch, gpus, hours, gpu_hours):
    """Sixteen trials take eight hours one after another, and the cluster has four cards."""
    monkeypatch.setattr(checking, "_estimated_seconds", lambda *_: 8 * 3600)
    text = f"resources: {{gpus_per_trial: {gpus}}}\nspace: {{lr: {[n / 1000 for n in range(1, 17)]}}}"
    checked = sweeps.check(sweep_file(text), cluster=profile)
    assert (checked.seconds / 3600, checked.gpu_hours) == (hours, gpu_hours)
