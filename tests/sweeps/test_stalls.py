"""Trials that make no progress, and the cap on GPU-hours."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import sweeps
from cluster.common import inline_pool
from lightning_modules.jobs import heartbeat
from lightning_modules.jobs.schema import Outcome, StageSettings
from lightning_modules.training.supervisor import Supervisor
from sweeps.record import entries
from sweeps.record.record import Record, read_record
from sweeps.scheduling import spending, stalls

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def hanging(monkeypatch):
    """Makes trials hang after a step for which `when` is true."""
    monkeypatch.setattr(inline_pool, "WATCH_SECONDS", 0.02)

    def install(when):
        def hang(supervisor):
            after_step(supervisor)
            if when(supervisor.taken):
                time.sleep(60)

        monkeypatch.setattr(Supervisor, "after_step", hang)

    after_step = Supervisor.after_step
    return install


def test_a_trial_that_hangs_is_reported_and_restarted_from_its_checkpoint(
    sweep_file, hanging, monkeypatch, caplog
):
    path = sweep_file("resources: {checkpoint_seconds: 1e-9}", steps=6)
    expected = sweeps.train(path, "undisturbed").rows[0].score
    monkeypatch.setattr(stalls, "MIN_SECONDS", 0.5)
    hanging(lambda taken: taken == 4)
    assert sweeps.train(path).rows[0].score == expected
    report, restart = [line for line in caplog.messages if "no progress" in line]
    assert ("while training. It will be restarted" in report, "resumes from" in restart) == (True, True)
    assert [outcome.taken for outcome in read_record("runs/tiny").outcomes.values()] == [2]


def test_a_trial_that_always_hangs_fails(sweep_file, hanging, monkeypatch):
    monkeypatch.setattr(stalls, "MIN_SECONDS", 0.1)
    monkeypatch.setattr(stalls, "TIMES_EXPECTED", 1)
    hanging(lambda taken: taken == 3)
    [row] = sweeps.train(sweep_file()).rows
    assert (row.status, "no progress" in row.message) == ("failed", True)
    assert list(read_record("runs/tiny").stalls.values()) == [3]


def test_a_trial_that_hangs_cannot_run_past_the_cap_on_hours(sweep_file, hanging, monkeypatch):
    monkeypatch.setattr(spending, "SAVE_SECONDS", 0.3)
    hanging(lambda taken: taken == 3)
    sweeps.run(sweep_file(f"search: {{gpu_hours: {2 / 3600}}}"))
    assert 0.9 < read_record("runs/tiny").spent.device_seconds <= 2
    assert sweeps.status("runs/tiny").state == "interrupted"


def test_the_limit_follows_the_step_and_the_size_of_the_scored_images(monkeypatch):
    clock, silence = SimpleNamespace(now=0), stalls.Silence(earlier_stalls=0)
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda: clock.now))
    pulse = heartbeat.Pulse(silence.end)

    class Images(list):
        size = list.__getitem__

    def limit_after(seconds, act):
        clock.now += seconds
        act()
        return silence.limit

    stage = StageSettings(part="network", batch=4, crop=100, mixture={}, augment={}, loss={})
    assert silence.limit == 1800
    with pulse.training(stage, ranks=2, is_compiled=False):
        assert silence.limit == 1800
        assert [limit_after(seconds, pulse.step) for seconds in (300, 1, 20, 1)] == [3000, 90, 200, 200]
        with pulse.during("saving a checkpoint"):
            assert limit_after(500, pulse.beat) == 1800
        with pulse.scoring([Images([(100, 100), (200, 500)])]):  # Five batches' pixels.
            assert [limit_after(seconds, pulse.beat) for seconds in (2, 150)] == [1000, 1500]
        assert limit_after(1, pulse.step) == 200
        silence.end(heartbeat.Heartbeat(activity="decoding", rank=1))
        assert (limit_after(1, pulse.step), "while decoding" in silence.description) == (1800, True)
    assert stalls.silence_limit(1, earlier_stalls=2) == 360


@pytest.mark.parametrize(
    ("share", "cards", "jobs", "busy", "idle"),
    [(0.25, 4, 4, 4, 0), (0.25, 4, 1, 1, 3), (0.25, 2, 8, 2, 0), (2, 4, 1, 2, 2), (0.25, None, 2, 0.5, 0)],
)
def test_an_hour_costs_every_card_that_holds_a_trial_and_idle_cards_are_counted(
    share, cards, jobs, busy, idle
):
    record = Record(Path(), header=None)
    launch = {"versions": {}, "device": "", "planned": jobs, "retried": []}
    record.apply(entries.Launched(time=100, gpus_per_trial=share, cards=cards, **launch))
    for job in range(jobs):
        record.apply(entries.Started(job=str(job), time=100))
    for job in range(jobs):
        record.apply(entries.Ended(job=str(job), time=3700, outcome=Outcome(status="finished")))
    assert (record.spent.gpu_seconds / 3600, record.spent.idle_gpu_seconds / 3600) == (busy, idle)
