"""What a no-reference objective costs: hide one source's ground truth, and search for its best mixture.

python -m benchmarks.hidden_truth --data FOLDER

Each of SOTS outdoor, NH-HAZE and Dense-Haze in turn is the hazy photos, and the other two train. For each of
four seeds, a table holds the product's branches, and five mixtures trained from scratch, scored on 12 scenes
of the hidden source. Those scores are replayed through the product's mixture search, with its defaults, for
each objective and each pair of seeds. The search that sees the truth gets their PSNR. A pick is moved to the
nearest of the five mixtures, and judged by PSNR on the other two seeds and on 25 other scenes.
It can be stopped, and continues where it was.

The default objective for hazy photos is the one that loses least over all 18 searches.
"""

import argparse
import itertools
import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.measuring import write_sweep
from benchmarks.mixture_tables import NETWORKS, REAL, TRIAL
from data_shards.common.progress import silent
from lightning_modules.hardware.devices import CPU
from lightning_modules.metrics import METRICS
from lightning_modules.networks.building import build_model
from lightning_modules.scoring.sources import score_sources
from lightning_modules.training.batches import validation_readers
from lightning_modules.training.job import run_job
from sweeps.analysis.branch_answer import BranchAnswer
from sweeps.analysis.peers import Peers
from sweeps.config.model import Objective
from sweeps.config.simplex import ratio_shares
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from sweeps.record.entries import MetricRecord
from sweeps.search.branches import branch
from tests.sweeps.simulated_runs import SimulatedRun
from tests.sweeps.simulator import Simulator

OBJECTIVES = ("niqe", "haze_density", "entropy", "compression_ratio")
TRUTH, EQUAL = "psnr", "equal weights"
SEEDS = 4
HIDDEN_SCENES = {"val": 12, "test": 25}
RESIZE = 400
"""Large enough for NIQE, whose blocks are 96 pixels wide."""
RATIOS = ["1:1", "1:0", "0:1", "3:1", "1:3"]
SWEEP = {
    "trial": {"model": NETWORKS["aod_net"], **TRIAL},
    "space": {"mixture": "simplex"},
    "search": {"method": "mixture"},
}


def train_table(data: Path, out: Path, hidden: str, seed: int) -> dict:
    """One seed's runs, scored on the hidden source, which is last and has no share in any mixture."""
    names = [*(name for name in REAL if name != hidden), hidden]
    sources = {name: {"path": data / REAL[name]} for name in names}
    sources[hidden] |= HIDDEN_SCENES
    sweep = {**SWEEP, "sources": sources, "resize": RESIZE}
    sweep["space"] = {"mixture": {"simplex": {hidden: [0, 0]}}}
    plan = make_plan(SweepFile(write_sweep(out / "sweep.yaml", sweep)), out / "run", silent)
    plan.runtime.checkpoints.mkdir(parents=True, exist_ok=True)
    only_hidden = dict(plan.runtime.sources)
    for name in names[:-1]:
        held_out = [pair.key for pair in plan.sources[name].manifest.pairs if pair.split != "train"]
        masked = [*only_hidden[name].masked, *held_out]
        only_hidden[name] = only_hidden[name].model_copy(update={"masked": masked})
    settings = {"sources": only_hidden, "metrics": [TRUTH, *OBJECTIVES], "samples": None, "threads": 1}
    seeing = plan.runtime.model_copy(update=settings)
    judging, done = seeing.model_copy(update={"metrics": [TRUTH]}), {}

    def scores(job, runtime):
        if job.id not in done:
            outcome = run_job(job, runtime, lambda update: None)
            assert outcome.status == "finished", outcome.message
            done[job.id] = outcome.scores[hidden]
        return done[job.id]

    def before_dehazing(part, metrics):
        readers = validation_readers(seeing, part)
        return score_sources(build_model({"name": "identity"}), readers, metrics, CPU).scores[hidden]

    table = {
        "scenes": plan.sources[hidden].fold_record().scenes,
        "hazy": {"seen": before_dehazing("val", seeing.metrics), "judged": before_dehazing("test", [TRUTH])},
        "branches": {},
        "pool": {},
    }
    for ratio in RATIOS:
        trunk, end = branch(plan.search.space, {"mixture": f"{ratio}:0"}).settings.jobs(seed)
        scores(trunk, judging)
        table["branches"][ratio] = scores(end, seeing)
        whole = plan.search.space.configuration({"mixture": f"{ratio}:0"}).settings
        [job] = whole.jobs(seed)
        table["pool"][ratio] = {"seen": scores(job, seeing), "judged": scores(whole.test_job(seed), judging)}
    shutil.rmtree(plan.runtime.checkpoints)
    return table


def load_tables(data: Path, out: Path, hidden: str) -> list[dict]:
    """One table for each seed. What the folder lacks is trained first."""
    tables = []
    for seed in range(SEEDS):
        if not (path := out / f"runs-{hidden}-{seed}.json").exists():
            path.write_text(json.dumps(train_table(data, out, hidden, seed)))
        tables.append(json.loads(path.read_text()))
    return tables


def nearest(shares: np.ndarray) -> str:
    return min(RATIOS, key=lambda ratio: np.abs(ratio_shares(ratio) - shares).sum())


def search(tables: list[dict], metric: str) -> str:
    """The one of `RATIOS` that the product chooses by `metric`, when each of `tables` is one repeat."""
    header = SimulatedRun(Path("simulated"), ["a", "b", "photos"]).header
    scenes = tables[0]["scenes"]
    as_photos = {"role": "objective", "paired": False, "images": scenes, "scenes": scenes}
    header.sources["photos"] = header.sources["photos"].model_copy(update=as_photos)
    # The search that sees the truth differs in nothing but the scores, so PSNR poses as one of these too.
    is_higher = METRICS[metric].higher_is_better
    header.protocol.metrics = {
        metric: MetricRecord(convention="", higher_is_better=is_higher, needs_reference=False)
    }
    header.objective, header.hazy = Objective(metric=metric), {"photos": tables[0]["hazy"]["seen"]}

    def result_of(job):
        table = tables[simulator.record.folds[job.seed]]
        shares = np.array([job.stage.mixture[0].get(name, 0) for name in "ab"])
        if job.is_branch or job.last_step < job.stage.steps:  # A trunk's own scores are not used.
            return {"photos": table["branches"][nearest(shares)]}
        return {"photos": table["pool"][nearest(shares)]["seen"]}

    sources = {"a": "", "b": "", "photos": {"path": "", "role": "objective"}}
    simulator = Simulator(
        {**SWEEP, "sources": sources, "objective": {"metric": metric}}, result_of, header=header
    )
    header.sweep = simulator.sweep.model_dump(mode="json")
    peers = Peers(simulator.run())
    return nearest(BranchAnswer(peers, peers.estimate).shares)


def best_branch(tables: list[dict]) -> str:
    """The mixture whose branches have the highest mean PSNR, without the search's fit."""
    return max(RATIOS, key=lambda ratio: np.mean([table["branches"][ratio][TRUTH] for table in tables]))


def print_mixtures(hidden: str, tables: list[dict]) -> None:
    """What there was to choose from: each mixture's scores on the hidden source, averaged over the seeds."""
    rows = {ratio: [table["pool"][ratio] for table in tables] for ratio in RATIOS}
    rows["no dehazing"] = [tables[0]["hazy"]]
    names = ":".join(name for name in REAL if name != hidden)
    print(f"\n| {names} on {hidden} | Judged PSNR | {' | '.join(OBJECTIVES)} |\n|{' --- |' * 6}")
    for name, runs in rows.items():
        columns = [("judged", TRUTH), *(("seen", metric) for metric in OBJECTIVES)]
        means = (np.mean([run[part][metric] for run in runs]) for part, metric in columns)
        print(f"| {name} | {' | '.join(f'{mean:.3f}' for mean in means)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds SOTS, NH-HAZE and Dense_Haze_NTIRE19")
    parser.add_argument("--out", type=Path, default=Path("runs/hidden-truth-benchmark"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    judged, picked = defaultdict(list), defaultdict(Counter)
    for hidden in REAL:
        tables = load_tables(arguments.data.resolve(), arguments.out.resolve(), hidden)
        print_mixtures(hidden, tables)
        for seeds in itertools.combinations(range(SEEDS), 2):
            seen = [tables[seed] for seed in seeds]
            unseen = [table for seed, table in enumerate(tables) if seed not in seeds]
            picks = {metric: search(seen, metric) for metric in (TRUTH, *OBJECTIVES)} | {EQUAL: "1:1"}
            picks["psnr, best branch"] = best_branch(seen)
            for name, ratio in picks.items():
                judged[name].append(np.mean([each["pool"][ratio]["judged"][TRUTH] for each in unseen]))
                picked[hidden, name][ratio] += 1
            judged["no dehazing"].append(np.mean(tables[0]["hazy"]["judged"][TRUTH]))
    for baseline in (TRUTH, EQUAL):
        print(f"\n| dB lost against {baseline} | {' | '.join(REAL)} | Mean |\n|{' --- |' * (len(REAL) + 2)}")
        for name in (name for name in judged if name != baseline):
            lost = np.subtract(judged[baseline], judged[name]).reshape(len(REAL), -1)
            cells = (f"{each.mean():z.2f} ({each.min():z.2f} to {each.max():z.2f})" for each in lost)
            print(f"| {name} | {' | '.join(cells)} | {lost.mean():z.2f} |")
    for (hidden, name), counts in picked.items():
        print(f"{hidden}, by {name}: {dict(counts)}")


if __name__ == "__main__":
    main()
