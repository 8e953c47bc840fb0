"""A user's LightningModule is trained by its own code. The reference is a plain Trainer."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cv2
import pytest
import pytorch_lightning as pl
import torch

import sweeps
from data_shards.common.plugins.code import using
from data_shards.common.progress import silent
from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import require_checkpoint
from sweeps.config.sweep_file import SweepFile
from sweeps.data import MixedDataModule
from sweeps.planning.plan import make_plan
from tests.lightning_modules.rank_processes import rank_processes

SOURCE = Path(__file__).with_name("own_modules.py").read_text()
STEPS = 12
pytestmark = pytest.mark.filterwarnings("ignore:.*:UserWarning", "ignore::FutureWarning")


@pytest.fixture
def module_file(sweep_file):
    """Like `sweep_file`, for the module of this name, and with no `lr`."""

    def write(name, text="", code=SOURCE, **trial):
        Path("lit.py").write_text(code)
        path = sweep_file(text, **{"model": f"lit.py:{name}", "steps": STEPS, "mixture": "3:2:1", **trial})
        path.write_text(path.read_text().replace(', "lr": 0.003', ""))
        return path

    return write


@pytest.fixture
def reference(tiny_sources):
    def train(name, epochs=1, batch=6, steps=STEPS, arguments=None, **options):
        # A plain Trainer would count both of a GAN's optimisers towards `max_steps`.
        Path("reference.py").write_text(SOURCE.replace("self.trainer.max_steps", str(steps)))
        kind = runpy.run_path("reference.py")[name]
        with mock.patch.dict(os.environ):
            pl.seed_everything(0, verbose=False)
        module = kind(**arguments or {})
        data = MixedDataModule(tiny_sources, "3:2:1", crop=16, batch=batch, steps=steps // epochs)
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        logger = pl.loggers.CSVLogger("reference")
        pl.Trainer(accelerator="cpu", max_epochs=epochs, logger=logger, **quiet, **options).fit(module, data)
        return {f"network.{key}": value for key, value in module.state_dict().items()}

    return train


def planned(path, rungs=()):
    plan = make_plan(SweepFile(path), None, silent)
    plan.runtime.checkpoints.mkdir(parents=True, exist_ok=True)
    return plan.search.examples[0].settings.jobs(0, rungs=rungs), plan.runtime


def train(path, rungs=()):
    """Returns the final weights, the last outcome, and each curve's values by step."""
    jobs, runtime = planned(path, rungs)
    updates = []
    for job in jobs:
        with using(runtime.code):
            outcome = run_job(job, runtime, updates.append)
        assert outcome.status == "finished", outcome.message
        updates.append(outcome)
    return require_checkpoint(runtime.checkpoint(job.id))["weights"], outcome, curves_of(updates)


def curves_of(updates):
    curves = {}
    for point in (point for update in updates for point in update.points):
        for name, value in point.values.items():
            curves.setdefault(name, {})[point.step] = value
    return curves


def assert_same(found, expected, tolerance=0):
    torch.testing.assert_close(dict(found), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("rungs", [(), (3, 4, 5, 8, 11)], ids=["whole", "cut"])
@pytest.mark.parametrize(("name", "epochs"), [("Averaged", None), ("ByEpoch", 3), ("Gan", None)])
def test_the_weights_are_those_of_a_plain_trainer(module_file, reference, name, epochs, rungs):
    weights, outcome, _ = train(module_file(name, epochs=epochs), rungs)
    assert_same(weights, reference(name, epochs or 1))
    assert outcome.delivered == {"a": 36, "b": 24, "c": 12}


def test_clip_accumulate_and_precision_are_the_trainers_settings(module_file, reference):
    weights, *_ = train(module_file("Plain", clip=0.05, accumulate=2, precision="bfloat16"), [5])
    options = {"gradient_clip_val": 0.05, "accumulate_grad_batches": 2, "precision": "bf16-mixed"}
    assert_same(weights, reference("Plain", batch=3, steps=2 * STEPS, **options))


def test_a_killed_trial_goes_on_to_the_same_weights(module_file, reference):
    path = module_file("Averaged", "resources: {checkpoint_seconds: 0.000001}")
    (marker := Path("kill")).touch()
    command = [sys.executable, "-m", "sweeps", "train", path]
    killed = subprocess.run(
        command, env=os.environ | {"KILL_ONCE": str(marker)}, capture_output=True, check=False
    )
    assert killed.returncode == -9, killed.stderr
    [saved] = Path("runs/tiny/checkpoints").glob("*.pt")
    assert torch.load(saved, weights_only=True)["step"] == 6
    [row] = sweeps.train(path).rows
    assert_same(require_checkpoint(Path(row.checkpoint))["weights"], reference("Averaged"))


def test_two_ranks_share_the_batch_and_see_each_other(module_file, reference):
    with rank_processes(2) as run:
        for name in ("Gan", "OnRanks"):
            jobs, runtime = planned(module_file(name), [5])
            for job in jobs:
                outcomes = run(2, job, runtime)
                assert [each.status for each in outcomes] == ["finished"] * 2, outcomes[0].message
            assert_same(require_checkpoint(runtime.checkpoint(job.id))["weights"], reference(name), 1e-5)
            assert outcomes[0].delivered == {"a": 36, "b": 24, "c": 12}
    last = outcomes[0].points[-1].values
    assert [last[name] for name in ("ranks", "gathered", "world", "devices", "second")] == [3, 2, 2, 2, 1]


def test_a_gan_learns_and_its_losses_and_both_optimisers_have_curves(module_file):
    *_, curves = train(module_file("Gan", steps=30))
    assert curves["generator"][30] < curves["generator"][1] / 2
    assert curves["loss"][7] == pytest.approx(curves["generator"][7] + curves["critic"][7])
    assert (curves["lr"][16], curves["lr/2"][16]) == pytest.approx((0.01, 0.02))
    assert min(curves["grad_norm/2"].values()) > 0


def test_values_of_an_epoch_or_a_validation_are_logged_once_each(module_file):
    *_, curves = train(module_file("ByEpoch", epochs=3))
    assert list(curves["val_loss"]) == list(curves["loss_epoch"]) == [4, 8, 12]
    assert curves["loss_step"] == pytest.approx(curves["loss"])
    assert curves["loss_epoch"][8] == pytest.approx(sum(curves["loss"][step] for step in range(5, 9)) / 4)


def test_without_configure_optimizers_the_sweep_file_sets_the_optimiser(module_file):
    settings = {"optimizer": "sgd", "lr": 0.2, "warmup": 2}
    own, *_ = train(module_file("StepOnly", **settings), [5])
    ours, *_ = train(module_file("small_network", **settings))
    assert_same({key.replace(".net.", "."): value for key, value in own.items()}, dict(ours), 1e-6)


def test_a_module_of_the_lightning_package_is_trained_alike(module_file):
    pytest.importorskip("lightning.pytorch")
    expected, *_ = train(module_file("ByEpoch", epochs=3))
    code = SOURCE.replace("import pytorch_lightning", "import lightning.pytorch").replace("ByEpoch", "Other")
    assert_same(train(module_file("Other", code=code, epochs=3), [5])[0], dict(expected))


def test_a_pruned_sweep_over_its_arguments_gives_a_model_to_use(module_file, inline, reference, tiny_sources):
    text = "space: {model.lr: [0.01, 0.001, 0.0001, 0.00001]}\nsearch: {early_stopping: true}"
    board = sweeps.run(module_file("Averaged", text, steps=40))
    best = board.rows[0]
    assert "pruned" in {row.status for row in board.rows}
    expected = reference("Averaged", steps=40, arguments={"lr": best.params["model.lr"]})
    assert_same(require_checkpoint(Path(best.checkpoint))["weights"], expected)
    scored = sweeps.evaluate("runs/tiny", tiny_sources["a"]["path"], split="val")
    assert scored.psnr == pytest.approx(best.metrics["a"]["psnr"])
    photo = Path(tiny_sources["a"]["path"], "hazy", "0.png")
    sweeps.export("runs/tiny", "model.safetensors")
    sweeps.dehaze("lit.py:Averaged", photo, "dehazed", weights="model.safetensors")
    average = runpy.run_path("lit.py")["Averaged"]().eval()
    average.load_state_dict({key.removeprefix("network."): value for key, value in expected.items()})
    hazy = torch.tensor(cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB)).permute(2, 0, 1) / 255
    [dehazed] = (cv2.imread(str(each), cv2.IMREAD_COLOR_RGB) for each in Path("dehazed").iterdir())
    assert dehazed == pytest.approx(255 * average(hazy).clamp(0, 1).permute(1, 2, 0).numpy(), abs=0.51)
