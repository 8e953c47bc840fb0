"""Run folders with chosen scores, written through the real record, and trained by nobody."""

import numpy as np

from lightning_modules.jobs.schema import Outcome, StageSettings, Update
from sweeps.config.configuration import Configuration, Settings
from sweeps.config.model import Objective
from sweeps.record import entries
from sweeps.record.writer import writing

SCENES = 12


class SimulatedRun:
    """Every image of a source scores the row's level there, give or take `noise`."""

    def __init__(self, folder, sources="abc", higher_is_better=True, across="mean", resize=None, checksum=""):
        self.folder, self.sources, self.entries, self.rows = folder, list(sources), [], {}
        self.metric = "psnr" if higher_is_better else "ciede2000"
        self.random = np.random.default_rng(0)
        splits = {"train": 50, "val": SCENES, "test": 0}
        self.header = entries.Header(
            id=folder.name,
            name=folder.name,
            sweep={},
            objective=Objective(metric=self.metric, across=across),
            sources={
                name: entries.SourceRecord(
                    location="",
                    checksum=name + checksum,
                    role="train",
                    splits=splits,
                    masked=0,
                    images=[f"{index}.png" for index in range(SCENES)],
                    scenes=[f"{name}{index}" for index in range(SCENES)],
                )
                for name in self.sources
            },
            protocol=entries.Protocol(
                metrics={self.metric: {"convention": "simulated", "higher_is_better": higher_is_better}},
                resize=resize,
            ),
            hazy=self._scores(10 if higher_is_better else 30, 0),
        )

    def add(self, label, level, seeds=(0,), mixture=None, params=None, stages=1, halfway=None, **options):
        """`level` is one number or one per source; None diverges. The label and mixture make the settings."""
        weights = mixture or [1] * len(self.sources)
        shares = {name: weight / sum(weights) for name, weight in zip(self.sources, weights, strict=True)}
        stage = StageSettings(part="network", steps=60, batch=2, mixture={0: shares}, augment={}, loss={})
        model = {"name": "simulated" if mixture else label, **(params or {})}
        configuration = Configuration(
            origin=options.get("origin", "search"),
            params={**({"mixture": ":".join(map(str, mixture))} if mixture else {}), **(params or {})},
            settings=Settings(model=model, stages=[stage] * stages),
        )
        number = len(self.rows) + 1
        self.rows[label] = number, configuration
        key = configuration.settings.key
        self.entries.append(
            entries.ConfigurationEntry(number=number, key=key, label=label, configuration=configuration)
        )
        self._train(label, level, seeds, "search", halfway, options.get("noise", 0.05))
        return self

    def confirm(self, levels, seeds=(1000, 1001)):
        numbers = [self.rows[label][0] for label in levels]
        self.entries.append(entries.Finalists(numbers=numbers, seeds=seeds))
        for label, level in levels.items():
            self._train(label, level, seeds, "confirm", None, 0.05)
        return self

    def write(self, complete=True):
        self.folder.mkdir(parents=True)
        with writing(self.folder, self.header) as writer:
            for entry in [*self.entries, *[entries.Completed(time=0)] * complete]:
                writer.append(entry)
        return self.folder

    def _train(self, label, level, seeds, role, halfway, noise):
        number, configuration = self.rows[label]
        for seed in seeds:
            queued = entries.Trial.of(number, seed, role, configuration)
            self.entries.append(queued)
            if halfway is not None:
                means = {name: {self.metric: x} for name, x in zip(self.sources, halfway, strict=True)}
                self.entries.append(
                    entries.Validated(job=queued.jobs[0], update=Update(step=30, means=means))
                )
            for job, end in zip(queued.jobs, queued.ends, strict=True):
                outcome = Outcome(status="diverged", message="the loss is not finite")
                if level is not None:
                    shares = configuration.settings.stages[0].mixture[0] if end else {}
                    crops = {name: round(2 * end * share) for name, share in shares.items()}
                    scores = self._scores(level, noise)
                    outcome = Outcome(status="finished", step=end, seconds=70, delivered=crops, scores=scores)
                self.entries.append(entries.Ended(job=job, time=0, outcome=outcome))

    def _scores(self, level, noise):
        scatter = self.random.normal(0, noise, (len(self.sources), SCENES))
        scores = np.reshape(level, (-1, 1)) + scatter - scatter.mean(1, keepdims=True)
        return {name: {self.metric: each.tolist()} for name, each in zip(self.sources, scores, strict=True)}
