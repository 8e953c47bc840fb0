"""Whatever hazesweep cannot honour in a LightningModule, or in its sweep file, is refused by name."""

import textwrap
from pathlib import Path

import pytest
import pytorch_lightning as pl

import sweeps
from data_shards.common.progress import silent
from data_shards.errors import InputError
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan
from tests.sweeps.test_own_module import SOURCE, module_file  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*:UserWarning", "ignore::FutureWarning")


@pytest.fixture
def variant(module_file):  # noqa: F811
    """Writes a sweep file for a subclass with this body."""

    def write(body="pass", text="", base="Plain", **trial):
        code = f"{SOURCE}\n\nclass Lit({base}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        return module_file("Lit", text, code, **trial)

    return write


def refusal(path, overrides=()):
    with pytest.raises(InputError) as raised:
        make_plan(SweepFile(path, overrides), None, silent)
    return str(raised.value)


def test_every_hook_of_a_lightning_module_is_run_or_refused(variant):
    """The list comes from Lightning, so a hook that it adds later fails here until it is handled."""
    prefixes, suffixes = ("on_", "configure_", "optimizer_"), ("_step", "_dataloader")
    hooks = {name for name in dir(pl.LightningModule) if name.startswith(prefixes) or name.endswith(suffixes)}
    hooks |= {"setup", "teardown", "prepare_data", "backward", "transfer_batch_to_device"}
    hooks -= {"on_gpu", "global_step"}

    def noting(names):
        lines = "def {0}(self, *a, **k):\n    Path('ran-{0}').touch()\n    return super().{0}(*a, **k)\n"
        return "".join(map(lines.format, sorted(names - {"training_step"})))

    message = refusal(variant(noting(hooks), base="ByEpoch", epochs=2))
    accepted = {hook for hook in hooks if f"`{hook}`" not in message}
    assert {"train_dataloader", "test_step", "predict_step", "configure_model"} <= hooks - accepted
    sweeps.train(variant(noting(accepted), base="ByEpoch", epochs=2))
    assert {path.name[4:] for path in Path().glob("ran-*")} | {"training_step"} == accepted


SCHEDULED = """
def configure_optimizers(self):
    optimizer = torch.optim.SGD(self.parameters(), 0.1)
    return [optimizer], [{}]
"""
VALIDATED = """
def validation_step(self, batch):
    self.log("val", self(batch["hazy"]).mean(), batch_size=1)
"""
MODULES = {
    "has no `forward`": "forward = None",
    "`configure_optimizers`: without a `training_step`": "training_step = None",
    "`training_step_end`: Lightning 2": "def training_step_end(self, outputs): ...",
    "`on_validation_start`: there is no `validation_step`": "def on_validation_start(self): ...",
    "`dataloader_iter`": "def training_step(self, dataloader_iter): ...",
    "KeyError in training": "def training_step(self, batch): return batch['lq']",
    "self.logger.experiment": "def on_train_start(self): self.logger.experiment.add_text('a', 'b')",
    "ModelCheckpoint": "def configure_callbacks(self): return pl.callbacks.ModelCheckpoint()",
    "EarlyStopping": "def configure_callbacks(self): return pl.callbacks.EarlyStopping('loss')",
    "steps its StepLR once an epoch": SCHEDULED.format("lr_scheduler.StepLR(optimizer, 1)"),
    "uses `current_epoch`": "def weight(self): return [self.current_epoch for _ in 'a']",
    "plateau scheduler on `val`": SCHEDULED.format(
        "{'scheduler': lr_scheduler.ReduceLROnPlateau(optimizer), 'monitor': 'val', 'interval': 'step', "
        "'strict': False}"
    )
    + VALIDATED,
    "ended the training after 1 of 12": "def on_train_batch_start(self, *_): return -1",
    "adds or removes `late.bias`": "def setup(self, stage): self.late = nn.Linear(1, 1)",
    "checkpoint['mine'] is a PosixPath": "def on_save_checkpoint(self, saved): saved['mine'] = Path()",
    "`self.count` ends differently": """
        count = 0
        def on_train_batch_end(self, *_): self.count += 1
    """,
    "does not resume exactly: `net.0.weight`": """
        def on_train_start(self): self.average = [each.detach().clone() for each in self.parameters()]
        def on_train_batch_end(self, *_):
            for average, each in zip(self.average, self.parameters()): average.lerp_(each.detach(), 0.001)
        def on_train_end(self):
            for average, each in zip(self.average, self.parameters()): each.data.copy_(average)
    """,
    "another output once it is rebuilt": """
        def __init__(self):
            super().__init__()
            self.hidden = [copy.deepcopy(self.net)]
        def forward(self, hazy): return self.net(hazy) if self.training else self.hidden[0](hazy)
    """,
    "validates with `average.0`": """
        def __init__(self):
            super().__init__()
            self.average = copy.deepcopy(self.net)
        def validation_step(self, batch): self.average(batch["hazy"])
    """,
    "swaps in other weights": VALIDATED
    + "def on_validation_start(self): self.net[0].bias.data.neg_()\n"
    + "def on_validation_end(self): self.net[0].bias.data.neg_()\n",
    "never calls `self.manual_backward`": """
        automatic_optimization = False
        def training_step(self, batch): self(batch["hazy"]).mean().backward()
    """,
}


@pytest.mark.parametrize("named", MODULES)
def test_code_that_cannot_be_honoured(variant, named):
    message = refusal(variant(MODULES[named]))
    assert named in message
    assert "tiny.yaml:2: trial.model: " in message
    assert "lit.py:" in message


def test_what_changes_with_the_epoch_must_survive_an_interruption(variant):
    freezing = (
        "def on_train_epoch_start(self):\n    if self.current_epoch == 3: self.net[0].requires_grad_(False)"
    )
    assert "does not resume exactly: `net.0.weight`" in refusal(variant(freezing, epochs=6))


@pytest.mark.parametrize("steps", [1, 2])
def test_a_trial_may_be_shorter_than_the_rehearsal(variant, steps):
    assert sweeps.train(variant(steps=steps)).rows[0].steps == steps


def test_a_hook_that_is_set_to_none_is_accepted(variant):
    path = variant("test_step = None")
    Path("lit.py").write_text(
        Path("lit.py")
        .read_text()
        .replace("class Plain(StepOnly):", "class Plain(StepOnly):\n    def test_step(self): ...")
    )
    assert sweeps.check(path).trials == 1


@pytest.mark.parametrize(
    ("named", "text", "trial"),
    [
        ("trial.lr: this has no effect", "", {"lr": 1e-4}),
        ("trial.loss: this has no effect", "", {"loss": "l1"}),
        ("trial.loss: this has no effect", "", {"loss": "l1", "base": "StepOnly"}),
        ("The same goes for `warmup`", "", {"schedule": "linear", "warmup": 2}),
        ("EMAWeightAveraging", "", {"ema": 0.9}),
        ("space.lr: this has no effect", "space: {lr: {low: 0.001, high: 0.01}}", {}),
        ("space.loss.ssim: this has no effect", "space: {loss.ssim: [0, 1]}", {}),
        ("rows.b.optimizer: this has no effect", "rows: {a: {}, b: {optimizer: sgd}}", {}),
        ("trial.stages[1].weight_decay", "", {"stages": [{}, {"weight_decay": 0.1}]}),
        ("keep_optimizer", "", {"stages": [{}, {"keep_optimizer": True}]}),
        ("space.stages: this has no effect", "space: {stages: [[{lr: 0.1}]]}", {}),
        ("list the models under `rows`", "space: {model: [aod_net, 'lit.py:Lit']}", {"lr": 0.1}),
        ("resources.compile", "resources: {compile: true}", {}),
        ("trial.crop", "", {"crop": "full"}),
        ("trial.epochs: 12 steps do not make 5", "", {"epochs": 5}),
        ("space.steps: a LightningModule needs whole", "space: {steps: {low: 4, high: 8}}", {"epochs": 2}),
        ("trial.accumulate: Lightning gives", "", {"accumulate": 4}),
        ("trial.clip: Lightning does not", "", {"clip": 1, "base": "Gan"}),
        ("trial.epochs: only a LightningModule", "", {"model": "aod_net", "epochs": 2}),
        ("also_supervise", "", {"model": {"name": "lit.py:Lit", "also_supervise": []}}),
        ("cannot run inside routed", "", {"model": {"name": "routed", "mild": "lit.py:Lit", "dense": "dcp"}}),
    ],
)
def test_settings_that_would_have_no_effect(variant, named, text, trial):
    assert named in refusal(variant(text=text, **trial))


def test_only_what_set_names_counts_as_written(variant):
    assert "--set lr=1e-4: trial.lr" in refusal(variant(), ["lr=1e-4"])
    assert make_plan(SweepFile(variant(), ["steps=4"]), None, silent).search.examples[0].settings.steps == 4


def test_rows_compare_a_module_with_a_built_in_and_the_resolved_file_runs_again(variant, inline):
    path = variant(text="rows: {own: {}, ours: {model: aod_net, lr: 0.01}}")
    assert [row.status for row in sweeps.run(path).rows] == ["finished"] * 2
    assert len(sweeps.run("runs/tiny/sweep.resolved.yaml", "again").rows) == 2


def test_a_run_that_ignored_the_modules_own_code_is_not_continued(variant, inline):
    path = variant()
    sweeps.run(path)
    log = Path("runs/tiny/log.jsonl")
    # Version 0.1.0 trained every plugin as the part `network`.
    log.write_text(log.read_text().replace('"own_recipe"', '"network"'))
    with pytest.raises(InputError, match="was trained by hazesweep's recipe"):
        sweeps.run(path)
