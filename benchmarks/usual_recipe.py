"""The sweep that the libraries' own docs lead to: WebDataset, Lightning, torchmetrics, Tune and Optuna.

Its Ray is hazesweep's private one, which calls nobody, and starts sooner than a stock one.
"""

import argparse
import random
import time
from pathlib import Path

from cluster.common.environment import environment
from cluster.ray.local import local_ray


def lightning_module(config):
    import pytorch_lightning as pl
    import torch
    from torchmetrics.image import PeakSignalNoiseRatio, StructuralSimilarityIndexMeasure

    from lightning_modules.networks.aod_net import AODNet

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = AODNet()
            self.psnr = PeakSignalNoiseRatio(data_range=1.0)
            self.ssim = StructuralSimilarityIndexMeasure(data_range=1.0)

        def training_step(self, batch):
            return torch.nn.functional.l1_loss(self.network(batch[0]), batch[1])

        def validation_step(self, batch):
            output = self.network(batch[0]).clamp(0, 1)
            self.log_dict({"psnr": self.psnr(output, batch[1]), "ssim": self.ssim(output, batch[1])})

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), config["lr"])

    return Module()


def loaders(config):
    """With a trial on every core, loader processes would only add their own cost."""
    import torch
    import webdataset
    from torchvision.transforms import v2

    to_float = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    augment = v2.Compose([v2.RandomCrop(config["crop"]), v2.RandomHorizontalFlip(), to_float])

    def pairs(folders, split, **options):
        tars = [str(tar) for folder in folders for tar in sorted(Path(folder).glob(f"{split}-*.tar"))]
        dataset = webdataset.WebDataset(tars, shardshuffle=False, **options).shuffle(50 if options else 0)
        return dataset.decode("pil").to_tuple("hazy.png", "clear.png")

    sources = [pairs([folder], "train", resampled=True).map(augment) for folder in config["shards"]]
    mixed = webdataset.RandomMix(sources, [config["share"], 1 - config["share"]])
    validation = pairs(config["shards"], "val").map(to_float)
    return torch.utils.data.DataLoader(mixed, config["batch"]), torch.utils.data.DataLoader(validation)


def trainer(config, **options):
    import pytorch_lightning as pl

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(
        max_steps=config["steps"], accelerator="cpu", enable_checkpointing=False, **quiet, **options
    )


def whole_trial(config):
    from ray import tune

    module, (training, validation), fitter = lightning_module(config), loaders(config), trainer(config)
    fitter.limit_val_batches = 0
    fitter.fit(module, training)
    tune.report(trainer(config).validate(module, validation, verbose=False)[0])


def empty_trial(config, **options):
    """Spared all data loading and validation."""
    import torch

    images = torch.rand(config["batch"] * config["steps"], 3, config["crop"], config["crop"])
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, images), config["batch"])
    trainer(config, limit_val_batches=0, **options).fit(lightning_module(config), loader)
    return {"psnr": config["lr"]}


def empty_trial_on_two_ranks(config):
    from ray import train
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment
    from ray.train.torch import TorchTrainer

    def each_rank(config):
        empty_trial(config, strategy=RayDDPStrategy(), plugins=[RayLightningEnvironment()])

    TorchTrainer(
        each_rank,
        train_loop_config=config,
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(name=f"{random.random()}", storage_path=config["storage"]),
    ).fit()
    return {"psnr": config["lr"]}


def tune_seconds(trial, config, trials: int, reuse_actors: bool, ranks: int = 1) -> float:
    """On two cores, with Ray already started."""
    with environment({"RAY_AIR_NEW_OUTPUT": "0"}), local_ray(cpus=2, gpus=0) as scratch:
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        began = time.perf_counter()
        space = {"lr": tune.loguniform(1e-5, 1e-3), "share": tune.uniform(0, 1)}
        results = tune.Tuner(
            tune.with_resources(trial, {"cpu": 1} if ranks == 1 else {"node:__internal_head__": 0.001}),
            param_space={**config, **space, "storage": str(scratch)},
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(),
                metric="psnr",
                mode="max",
                num_samples=trials,
                max_concurrent_trials=2 // ranks,
                reuse_actors=reuse_actors,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()
        assert not results.errors, results.errors
        return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", nargs=2)
    for name in ("--trials", "--steps", "--crop", "--batch"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--reuse-actors", action="store_true")
    arguments = parser.parse_args()
    tune_seconds(whole_trial, vars(arguments), arguments.trials, arguments.reuse_actors)
