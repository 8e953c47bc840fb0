"""GPU-hours held beside those used: as the record counts them, and as `check --cluster` forecasts them."""

import heapq
import json
import random
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sweeps
from cluster.common.machine import Node
from data_shards.common.progress import silent
from lightning_modules.jobs.schema import Job, Outcome
from sweeps.config.profile_file import read_profile
from sweeps.config.sweep_file import SweepFile
from sweeps.planning import checking
from sweeps.planning.plan import make_plan
from sweeps.record import entries
from sweeps.record.record import Record
from sweeps.scheduling import driver, forecast, holding, job_queue

MIXTURE = "space: {mixture: simplex}\nsearch: {method: mixture, confirm: 1}"
HOUR_A_TRIAL = 60
"""The seconds of a step, in trials of 60 steps."""


def rates(count):
    return f"space: {{lr: {[n / 1000 for n in range(1, count + 1)]}}}"


def profile(nodes, gpus):
    content = {"kind": "slurm", "nodes": nodes, "gpus_per_node": gpus, "time": "1:00:00"}
    Path("cluster.yaml").write_text(json.dumps(content))
    return Path("cluster.yaml")


def forecast_of(path, nodes, gpus, seconds=lambda job: job.steps * HOUR_A_TRIAL):
    cluster = read_profile(profile(nodes, gpus))
    plan = make_plan(SweepFile(path), "run", silent, cluster=cluster.all_nodes)
    return forecast.forecast(plan, cluster, silent, seconds)


@pytest.mark.parametrize("seed", range(10))
def test_every_allocation_is_held_from_its_start_to_its_last_entry_and_no_time_twice(seed):
    draw, record, now, held, used = random.Random(seed), Record(Path(), None), 1000, 0, 0
    for _ in range(4):
        cards, start = draw.randint(3, 8), (now := now + draw.randint(1, 9999))  # Time in the queue is free.
        for _ in range(draw.randint(1, 2)):  # The command is run again in the same allocation.
            launch = {"versions": {}, "device": "", "planned": 1, "retried": [], "gpus_per_trial": 2}
            now += draw.randint(1, 99)
            record.apply(entries.Launched(time=now, cards=2, held_cards=cards, held_since=start, **launch))
            record.apply(entries.Started(job="job", time=(now := now + draw.randint(1, 99))))
            record.apply(entries.Alive(time=now + (ran := draw.randint(1, 99)), taken={}))
            now, used = now + ran, used + 2 * ran
        held += cards * (now - start)
    # `evaluate --add` writes this entry long afterwards.
    record.apply(entries.Ended(job="added", time=now + 9999, outcome=Outcome(status="finished")))
    assert (record.spent.gpu_seconds, record.spent.held_gpu_seconds) == (used, held)


def test_a_long_wait_before_the_first_job_is_noted_as_it_passes(monkeypatch):
    monkeypatch.setattr(holding, "ALIVE_SECONDS", 0.01)
    notes = []
    with holding.noting_meanwhile(lambda: notes.append(1)):
        while len(notes) < 2:
            time.sleep(0.01)
    count = len(notes)
    time.sleep(0.05)
    assert len(notes) == count


def test_a_login_node_gives_the_mixture_searchs_idle_share_in_run_lengths(sweep_file, hazesweep):
    """Two trunks take 5/6 of a run, fourteen branches 1/6 each, and then the answer one whole run."""
    arguments = ("check", sweep_file(MIXTURE, steps=60), "--cluster", profile(2, 4))
    found = json.loads(hazesweep(*arguments, "--format", "json").out)["forecast"]
    assert [size["nodes"] * size["gpus_per_node"] for size in found["sizes"]] == [1, 2, 3, 4, 6, 8]
    for size in found["sizes"]:
        cards = size["nodes"] * size["gpus_per_node"]
        length = (5 * -(-2 // cards) + -(-14 // cards) + 6) / 6
        assert size["run_lengths"] == pytest.approx(length)
        assert size["idle_share"] == pytest.approx(1 - 5 / (length * cards))
        assert (size["seconds"], size["held_gpu_hours"]) == (None, None)
    idle = {"the answer trains": 42 / 104, "trunks train": 30 / 104, "branches train": 2 / 104}
    assert found["requested"]["idle_while"] == pytest.approx(idle)
    shown = hazesweep(*arguments).out
    assert "71% of the GPUs' time is idle: 40% while the answer trains, 29% while trunks train" in shown
    assert (
        "`nodes: 1` and `gpus_per_node: 1` in the profile. That costs 71% less, and takes 2.3 times" in shown
    )


def test_with_a_gpu_to_time_the_cost_is_in_hours_used_and_held(sweep_file, hazesweep, monkeypatch):
    monkeypatch.setattr(checking, "_timed_here", lambda *_: lambda job: job.steps * HOUR_A_TRIAL)
    shown = hazesweep("check", sweep_file(rates(6), steps=60), "--cluster", profile(1, 4)).out
    assert "Cost: about 2.0 h, 6.0 GPU-hours used of 8.0 held (25% idle)" in shown
    assert "`gpus_per_node: 3` in the profile. That costs 25% less, and takes 1.0 times" in shown


@pytest.fixture
def run_on_cards(monkeypatch):
    """Runs a sweep through the real driver, on a pool whose jobs only move the clock. Returns its status."""
    clock = SimpleNamespace(now=9000.0, monotonic=time.monotonic)
    clock.time = lambda: clock.now
    for module in (driver, job_queue):
        monkeypatch.setattr(module, "time", clock)
    noise = np.random.default_rng(0)

    def pool(plan, queue):
        running, images = [], {name: len(source.scored_pairs) for name, source in plan.sources.items()}
        while True:
            while len(running) < plan.allocation.slots and (task := queue.take()):
                job = Job.model_validate_json(task.payload)
                heapq.heappush(running, (clock.now + job.steps * HOUR_A_TRIAL, task.id, job))
            if not running:
                return
            clock.now, task, job = heapq.heappop(running)
            draws = {name: noise.normal(20, 9, count).tolist() for name, count in images.items()}
            scores = {name: {"psnr": each, "ssim": each} for name, each in draws.items()}
            step = job.earlier_steps + job.last_step
            queue.finish(
                task, Outcome(status="finished", step=step, taken=job.steps, scores=scores).model_dump_json()
            )

    def run(path, nodes, gpus):
        plan = make_plan(SweepFile(path), "run", silent, cluster=[Node(4 * gpus, gpus, 2**40)] * nodes)
        driver.carry_out(plan, pool, silent)
        return sweeps.status("run")

    return run


@pytest.mark.parametrize(
    ("text", "trial", "within"),
    [
        (MIXTURE, {}, 0),
        (f"{rates(5)}\nresources: {{gpus_per_trial: 3}}", {}, 0),
        ("space: {stages.1.lr: [0.1, 0.2, 0.3]}", {"stages": [{"steps": 90}, {"steps": 30}]}, 0),
        (rates(75), {}, 0),
        ("space: {lr: {low: 0.001, high: 0.1}}\nsearch: {method: random, trials: 60, confirm: 1}", {}, 0.2),
    ],
    ids=["mixture", "cards that no slot can use", "a shared stage", "shortened", "pruned, with finalists"],
)
def test_the_forecast_is_what_status_says_afterwards(sweep_file, run_on_cards, text, trial, within):
    path = sweep_file(f"{text}\n" + "search: {folds: 1}" * ("search" not in text), steps=60, **trial)
    expected = forecast_of(path, 2, 4).requested
    found = run_on_cards(path, expected.nodes, expected.gpus_per_node)
    assert found.state == "finished"
    assert (found.gpu_hours, found.held_gpu_hours) == pytest.approx(
        (expected.gpu_hours, expected.held_gpu_hours), rel=within or 1e-9
    )
    assert sum(expected.idle_while.values()) == pytest.approx(expected.idle_share)


def test_a_jobs_start_and_its_spare_cards_are_on_the_bill(sweep_file, run_on_cards, monkeypatch, hazesweep):
    monkeypatch.setenv("HAZESWEEP_JOB_START", "7200")
    run_on_cards(sweep_file("resources: {gpus_per_trial: 3}", steps=60), 1, 4)
    assert "3.0 GPU-hours used of 6.0 held (50% idle)" in hazesweep("status", "run").out


def test_a_long_grid_of_unequal_trials_is_priced_in_full(sweep_file):
    steps = [6, 60, 6000]
    sizes = forecast_of(sweep_file(f"{rates(40)[:-1]}, steps: {steps}}}"), 1, 2).sizes
    assert [size.gpu_hours for size in sizes] == pytest.approx([40 * sum(steps) / 60] * 2)


def test_trials_that_share_a_card_split_its_time(sweep_file):
    sizes = forecast_of(sweep_file(f"{rates(8)}\nresources: {{gpus_per_trial: 0.25}}", steps=60), 1, 4).sizes
    assert [(size.slots, size.seconds / 3600, size.held_gpu_hours) for size in sizes] == [
        (4, 8, 8),
        (8, 4, 8),
    ]


@pytest.mark.parametrize("cap", ["gpu_hours: 5", "gpu_hours: 200", "steps: 12000"])
def test_a_cap_bounds_the_hours_used(sweep_file, cap):
    text = f"space: {{lr: {{low: 0.001, high: 0.1}}}}\nsearch: {{method: random, {cap}}}"
    size = forecast_of(sweep_file(text, steps=60), 1, 2).requested
    hours = 5 if cap.endswith(" 5") else 200
    assert 0.75 * hours <= size.gpu_hours <= hours + 1e-6
