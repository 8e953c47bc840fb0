"""Properties of the scheduler, for every registered search, with random orders, failures and restarts."""

import random
from collections import Counter

import pytest

from lightning_modules.jobs.schema import Outcome
from sweeps.record import entries
from sweeps.record.record import BROKEN, OPEN, Record
from sweeps.scheduling.scheduler import schedule
from sweeps.search import SEARCHES
from sweeps.search.base import Request, Search, have_ended
from sweeps.search.proposing import PointSearch
from tests.sweeps.simulated_runs import SCENES
from tests.sweeps.simulator import WORKER_DIES, Simulator

TRIALS = 12
RATES = [n / 1000 for n in range(1, TRIALS + 1)]


def scores_of(job):
    noise = random.Random(job.id)
    level = 20 + (100 * job.stage.lr + job.stage.mixture[0].get("a", 0) if job.stage else 0)
    return {name: {"psnr": [noise.gauss(level, 1) for _ in range(SCENES)]} for name in "abc"}


def sweep_of(method, space=None, **search):
    """The trials share their first stage."""
    stages = [{"steps": 4, "lr": 0.001, "mixture": "a"}, {"steps": 8}]
    space = space or ({"mixture": "simplex"} if method == "mixture" else {"stages.1.lr": RATES})
    return {
        "trial": {"model": "aod_net", "stages": stages},
        "space": space,
        "search": {"method": method, **search},
    }


class Checked(Simulator):
    """Checks the scheduler's choices against the whole record, without the record's indexes."""

    def trials(self, *purposes):
        record = self.record
        every = (trial for number in record.configurations for trial in record.all_trials(number))
        return [t for t in every if t.purpose in purposes and record.status(t.number) not in BROKEN]

    def start(self, trial, job):
        assert job.id not in self.running
        assert job.id not in self.record.outcomes
        assert job.parent is None or job.parent in self.record.outcomes
        assert job.parent not in self.record.discarded
        assert not self.record.stop_cause
        if trial.purpose == "test":
            earlier = [
                t for t in self.trials("search", "confirm") if t.number in self.record.finalists.numbers
            ]
            assert all(self.record.trial_status(t) == "finished" for t in earlier)
            assert all(self.record.trial_status(t) not in OPEN for t in self.trials("search"))
        super().start(trial, job)

    def fill_slots(self):
        is_busy, record = super().fill_slots(), self.record
        assert len(self.running) <= self.slots
        if len(self.running) < self.slots and not record.stop_cause and not self.search.budget.is_capped:
            unfinished = [t for t in self.trials("search") if record.trial_status(t) in OPEN]
            finals = [t for t in self.trials("confirm") if t.number in record.finalists.numbers]
            assert all(record.trial_status(t) != "waiting" for t in unfinished or finals)
            # A search of your own may leave slots idle while it waits for a score. These never do.
            if self.sweep.method in ("tpe", "random") and len(unfinished) < self.slots:
                assert len(record.configurations) == self.search.planned
        return is_busy


def run_with_mishaps(sweep, slots, seed):
    chance, is_calm = random.Random(seed), False

    def result_of(job):
        if random.Random(f"{seed} {job.id}").random() < 0.03 and job.stage and job.stage.lr > 0.001:
            return Outcome(status="diverged")
        mishaps = [Outcome(status="failed", message="KeyError"), Outcome(status="out_of_memory"), WORKER_DIES]
        return chance.choice(mishaps) if not is_calm and chance.random() < 0.1 else scores_of(job)

    run = Checked(sweep, result_of, slots, seed)
    while run.fill_slots():
        run.end_a_job()
        if (luck := chance.random()) < 0.03:
            state = run.slots - len(run.running), run.running.values()
            assert schedule(run.search, run.record, *state) == schedule(
                run.new_search(), run.replayed(), *state
            )
            run.launch()
        elif luck < 0.06 and run.checkpoints:
            del run.checkpoints[chance.choice(list(run.checkpoints))]
    is_calm = True
    run.launch()
    run.run()
    finished = Counter(
        e.job for e in run.log if isinstance(e, entries.Ended) and e.outcome.status == "finished"
    )
    lost = Counter(entry.job for entry in run.log if isinstance(entry, entries.Lost))
    assert all(count <= 1 + lost[job] for job, count in finished.items())
    return run


@pytest.mark.parametrize("slots", [1, 2, 7, 64])
@pytest.mark.parametrize("method", SEARCHES.names())
def test_every_search_completes_with_no_job_twice_and_no_idle_slot(method, slots):
    run = run_with_mishaps(sweep_of(method, trials=TRIALS, seeds=1 + (slots == 7)), slots, seed=slots)
    record = run.record
    assert record.complete
    assert {record.status(number) for number in record.configurations} <= {"finished", "pruned", "diverged"}
    assert sum(not entry.configuration.is_branch for entry in record.configurations.values()) <= TRIALS
    assert all(len(record.test_results(number)) >= 3 for number in record.finalists.numbers)


@pytest.mark.parametrize("method", SEARCHES.names())
@pytest.mark.parametrize("seed", range(3))
def test_caps_on_steps_and_hours_hold(method, seed):
    chance = random.Random(seed)
    slots, cap = [1, 5, chance.randint(6, 64)][seed], chance.randint(60, 160)
    run = run_with_mishaps(sweep_of(method, steps=cap), slots, seed)
    assert 0 < run.steps == run.record.spent.steps <= cap
    run = Checked(sweep_of(method, gpu_hours=cap / 3600), scores_of, slots, seed)
    while run.fill_slots() and len(run.log) < 150:
        run.end_a_job()
    assert 0 < run.record.spent.device_seconds <= cap


def test_a_decision_looks_at_no_more_trials_in_a_larger_grid(monkeypatch):
    calls, status = Counter(), Record.trial_status
    monkeypatch.setattr(Record, "trial_status", lambda *args: calls.update([size]) or status(*args))
    for size in (20, 200):
        space = {"stages.1.lr": [n / 1e5 for n in range(1, size + 1)]}
        assert Simulator(sweep_of("grid", space, early_stopping=True), scores_of, slots=4).run().complete
    assert calls[200] < 12 * calls[20]


def test_a_new_search_needs_only_its_points(monkeypatch):
    class Descending(PointSearch):
        def suggest(self, record):
            return ({"stages.1.lr": rate} for rate in reversed(RATES))

    SEARCHES.names()
    monkeypatch.setitem(SEARCHES._classes, "descending", Descending)
    record = Checked(sweep_of("descending", trials=3), scores_of, slots=2).run()
    points = [entry.configuration.point["stages.1.lr"] for entry in record.configurations.values()]
    assert (points, record.complete, bool(record.test_results(1))) == ([0.012, 0.011, 0.01], True, True)


def test_a_search_may_wait_for_scores(monkeypatch):
    class BestRateThenMixture(PointSearch):
        prunes = False

        def default_trials(self):
            return 3

        def suggest(self, record):
            points = [{"stages.1.lr": rate, "mixture": "b"} for rate in (0.001, 0.05)]
            yield from points
            if None not in (scores := [self.score(record, point) for point in points]):
                yield points[scores.index(max(scores))] | {"mixture": "c"}

    SEARCHES.names()
    monkeypatch.setitem(SEARCHES._classes, "waiting", BestRateThenMixture)
    run = Checked(
        sweep_of("waiting", {"stages.1.lr": [0.001, 0.05], "mixture": ["b", "c"]}), scores_of, slots=4
    )
    assert run.run().configurations[3].configuration.point == {"stages.1.lr": 0.05, "mixture": "c"}
    assert (run.search.planned, run.record.complete) == (3, True)


def test_a_search_may_choose_its_own_seeds_and_when_to_stop(monkeypatch):
    class Repeating(Search):
        planned = 2

        def ask(self, record, slots):
            pair = [self.space.configuration({"stages.1.lr": rate}) for rate in RATES[:2]]
            for seed in (7, 8, 9):
                repeat = [Request(each, seed) for each in pair]
                yield repeat
                if not have_ended(record, repeat):
                    return
            yield [Request(self.space.configuration({"stages.1.lr": RATES[2]}), 7)]

    SEARCHES.names()
    monkeypatch.setitem(SEARCHES._classes, "repeating", Repeating)
    run = run_with_mishaps(sweep_of("repeating"), slots=3, seed=0)
    assert {number: list(seeds) for number, seeds in run.record.trials.items()} == {
        1: [7, 8, 9],
        2: [7, 8, 9],
        3: [7],
    }
    assert run.record.complete


def test_an_unknown_method_is_refused_with_the_registered_names(sweep_file, hazesweep):
    result = hazesweep("check", sweep_file("search: {method: tpee}"))
    assert (result.status, "search.method" in result.err, "Did you mean 'tpe'" in result.err) == (
        2,
        True,
        True,
    )
