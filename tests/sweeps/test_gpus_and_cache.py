"""What a sweep does about unusable GPUs, a cache that is too small, and a clear while it runs."""

import json
import os
from pathlib import Path

import pytest
import torch

import sweeps
from data_shards.errors import InputError
from data_shards.storage.cache import ImageCache
from sweeps.data import MixedDataset
from sweeps.planning import caching, gpus
from sweeps.scheduling import driver

IMAGE = 40 * 48 * 3 + 24
SOURCE = 7 * 2 * IMAGE
"""The training images of one tiny source."""
PROFILE = '{kind: slurm, nodes: 1, gpus_per_node: 1, cpus_per_node: 3, time: "1:00:00"}'


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def old_driver(monkeypatch):
    """torch counts the card, and fails as soon as it is touched."""
    if torch.version.cuda is None or torch.cuda.is_available():
        pytest.skip("an old driver is simulated by a CUDA build of torch on a machine with no driver")
    monkeypatch.setattr(gpus, "gpu_problem", lambda: "the driver is too old. Install cu126.")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # As importing Lightning does.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int("CUDA_VISIBLE_DEVICES" not in os.environ))
    gpus._has_no_gpu_problem.cache_clear()
    yield
    gpus._has_no_gpu_problem.cache_clear()


@pytest.mark.parametrize("command", ["run", "train", "check"])
def test_an_unusable_gpu_stops_the_command_before_any_work(sweep_file, hazesweep, old_driver, command):
    refused = hazesweep(command, sweep_file())
    assert (refused.status, refused.err.count("the driver is too old. Install cu126.")) == (2, 1)
    assert not Path("runs").exists()


def test_an_unusable_gpu_is_ignored_if_the_cpu_is_asked_for(sweep_file, old_driver):
    assert sweeps.train(sweep_file("resources: {gpus_per_trial: 0}")).rows[0].status == "finished"


def test_a_login_nodes_unusable_gpu_is_left_alone(sweep_file, old_driver):
    Path("slurm.yaml").write_text(PROFILE)
    checked = sweeps.check(sweep_file(), cluster="slurm.yaml")
    assert (checked.allocation.device, checked.seconds) == ("GPU", None)


def test_a_gpu_node_that_sees_no_card_is_a_problem(monkeypatch):
    monkeypatch.setattr(gpus, "gpu_problem", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert "finds none" in gpus.gpu_node_problem()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert gpus.gpu_node_problem() is None


def test_check_says_when_decoding_holds_a_gpu_back_and_its_remedy_works(
    sweep_file, hazesweep, own_cache, monkeypatch
):
    path = sweep_file(mixture="1:1:0")
    Path("slurm.yaml").write_text(PROFILE)
    monkeypatch.setattr(caching, "_seconds_per_pair", lambda *_: 0.1)
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", str(SOURCE + SOURCE // 2))
    decoding = sweeps.check(path, cluster="slurm.yaml").decoding
    assert (decoding.cached_shares, decoding.needed_bytes) == ({"b": 0.5}, 2 * SOURCE)
    # Three of a batch's six crops are from b, half of those are decoded, and two workers share them.
    assert decoding.seconds_per_step == pytest.approx(3 * 0.5 * 0.1 / 2)
    assert ImageCache().entries() == []  # The login node's disk is not filled.
    said = " ".join(hazesweep("check", path, "--cluster", "slurm.yaml").out.split())
    assert "Decoding will hold back a GPU that needs less than 75 ms" in said
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", said.partition("HAZESWEEP_CACHE_BUDGET=")[2].split()[0])
    assert sweeps.check(path, cluster="slurm.yaml").decoding is None


def test_the_forecast_is_what_a_run_caches_and_scores_do_not_change(
    sweep_file, own_cache, monkeypatch, caplog
):
    path = sweep_file(mixture="1:1:0")
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", str(SOURCE + SOURCE // 2))
    decoding = sweeps.check(path).decoding
    assert (decoding.cached_shares, decoding.holds_gpu_back) == ({"b": 0.5}, False)
    caplog.clear()
    with caplog.at_level("INFO", caching.logger.name):
        partly = sweeps.train(path, "partly").rows[0].score
    assert "b: the cache serves 50%" in caplog.text
    monkeypatch.delenv("HAZESWEEP_CACHE_BUDGET")
    assert sweeps.train(path, "wholly").rows[0].score == partly


def test_shards_are_not_cleared_under_a_running_sweep(sweep_file, own_cache, monkeypatch):
    def try_to_clear(*_):
        with pytest.raises(InputError, match="nothing was removed"):
            sweeps.cache(clear=True, shards=True)
        tries.append(len(sweeps.cache().shards))

    def pool(*arguments):
        try_to_clear()
        run_inline(*arguments)

    tries, run_inline = [], driver.in_this_process
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", "0")  # No cached image shows that a sweep is running.
    monkeypatch.setattr(driver, "in_this_process", pool)
    # Progress is reported while the second source is sharded too, when nothing reads the first one yet.
    board = sweeps.train(
        sweep_file(), progress=lambda text, *_: text[:2] == "b:" and (tries or try_to_clear())
    )
    assert (board.rows[0].status, len(tries) > 1, tries[-1]) == ("finished", True, 3)
    assert sweeps.cache(clear=True, shards=True).shards == {}


def test_shards_are_not_cleared_under_a_dataset(tiny_sources, hazesweep, own_cache, monkeypatch):
    monkeypatch.setenv("HAZESWEEP_CACHE_BUDGET", "0")
    dataset = MixedDataset(tiny_sources, crop=16)
    assert hazesweep("cache", "--clear", "--shards").status == 2
    assert dataset[0]["hazy"].shape == (3, 16, 16)
    del dataset
    assert json.loads(hazesweep("cache", "--clear", "--shards", "--format", "json").out)["shards"] == {}
