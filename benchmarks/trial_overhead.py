"""The cost of one more near-empty trial, beside stock Ray Tune.

python -m benchmarks.trial_overhead --data FOLDER_OF_PAIRS

Each side runs a short and a long sweep of five-step AOD-Net trials, two at a time. The difference in time,
over the difference in trials, leaves out what is paid once. Tune's side is spared all data loading and
validation, and ours is not. Both use hazesweep's private Ray, which calls nobody.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import sweeps
from cluster.environment import environment
from cluster.local import local_ray

STEPS = 5


def stock_trial(config):
    import pytorch_lightning as pl
    import torch
    from ray import tune

    from lightning_modules.networks.aod_net import AODNet

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = AODNet()

        def training_step(self, batch):
            return torch.nn.functional.l1_loss(self.network(batch), batch)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), config["lr"])

    loader = torch.utils.data.DataLoader(torch.rand(2 * STEPS, 3, 32, 32), batch_size=2)
    pl.Trainer(max_steps=STEPS, barebones=True, accelerator="cpu").fit(Module(), loader)
    tune.report({"psnr": config["lr"]})


def stock_seconds(trials: int, reuse_actors: bool) -> float:
    with environment({"RAY_AIR_NEW_OUTPUT": "0"}), local_ray(cpus=2, gpus=0) as scratch:
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        began = time.perf_counter()
        results = tune.Tuner(
            stock_trial,
            param_space={"lr": tune.loguniform(1e-5, 1e-3)},
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(),
                metric="psnr",
                mode="max",
                num_samples=trials,
                max_concurrent_trials=2,
                reuse_actors=reuse_actors,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()
        assert not results.errors
        return time.perf_counter() - began


def our_seconds(trials: int, data: Path) -> float:
    sweep = {
        "sources": {"only": {"path": str(data), "val": 2}},
        "trial": {"model": "aod_net", "crop": 32, "batch": 2, "steps": STEPS},
        "space": {"lr": {"low": 1e-5, "high": 1e-3, "log": True}},
        "search": {"method": "tpe", "trials": trials, "confirm": 0, "early_stopping": False},
        "resize": 64,
        "resources": {"gpus_per_trial": 0, "cpus_per_trial": 1, "concurrent_trials": 2},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(json.dumps(sweep))
        began = time.perf_counter()
        board = sweeps.run(Path(folder, "sweep.yaml"), Path(folder, "run"))
        assert [row.status for row in board.rows] == ["finished"] * trials
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data.resolve()
    our_seconds(2, data)  # Shards the data, and pays for the imports.
    sides = {
        "hazesweep": (lambda trials: our_seconds(trials, data), 104),
        "Tune with reuse_actors": (lambda trials: stock_seconds(trials, True), 104),
        "Stock Tune": (lambda trials: stock_seconds(trials, False), 14),
    }
    costs = {name: (seconds(many) - seconds(4)) / (many - 4) for name, (seconds, many) in sides.items()}
    for name, cost in costs.items():
        print(f"{name:24} {cost:6.3f} s a trial  {cost / costs['hazesweep']:5.1f}x")


if __name__ == "__main__":
    main()
