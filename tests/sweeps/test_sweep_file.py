import json
import resource
import subprocess
import sys

import pytest

from data_shards.common.progress import silent
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan

# Lines 1 and 2 of the file hold `sources` and `trial`.
MISTAKES = {
    "misspelt key": ("serch: {}", ":3: serch: unknown key 'serch'. Did you mean 'search'?"),
    "misspelt inner key": (
        "search:\n  trails: 3",
        ":4: search.trails: unknown key 'trails'. Did you mean 'trials'",
    ),
    "repeated key": ("name: x\nname: y", ":4: name: this key is also on line 3"),
    "unknown model": (
        "space:\n  model:\n  - dcp\n  - ffanet",
        ":6: space.model[1].name: unknown model 'ffanet'",
    ),
    "unknown option": ("space:\n  model.blocks: [1]", ":4: space.model.blocks[0]: unknown aod_net option"),
    "unknown source": ("rows:\n  x: {mixture: {d: 1}}", ":4: rows.x.mixture.d: unknown training source 'd'"),
    "short ratio": (
        "space:\n  mixture: [1:1:0, 5:1]",
        ":4: space.mixture[1]: the ratio 5:1 has 2 part(s) for 3",
    ),
    "negative share": ("space: {mixture: [1:-1:0]}", ":3: space.mixture[0]: the weight of b is -1"),
    "all zero": ("space: {mixture: [0:0:0]}", "every weight is 0"),
    "negative loss": ("space: {loss.ssim: {low: -1, high: 1}}", ":3: space.loss.ssim: -1 is not allowed"),
    "unknown loss": ("space: {loss.sim: [1]}", "unknown loss 'sim'. Did you mean 'ssim'?"),
    "backward range": (
        "space:\n  lr: {low: 1e-3, high: 1e-5}",
        ":4: space.lr: low (0.001) is not below high",
    ),
    "log of zero": ("space:\n  loss.ssim: {low: 0, high: 1, log: true}", ":4: space.loss.ssim: a log range"),
    "misspelt range": (
        "space:\n  lr: {low: 1, hihg: 2}",
        ":4: space.lr.hihg: unknown key 'hihg'. Did you mean 'high'",
    ),
    "nested space": ("space:\n  loss: {ssim: [0, 1]}", ":4: space.loss: this must be a list"),
    "unknown field": ("space: {lrr: [1]}", ":3: space.lrr[0]: unknown key 'lrr'. Did you mean 'lr'?"),
    "swept seed": ("space: {seed: [0, 1]}", "search.seeds"),
    "range in a grid": (
        "space: {lr: {low: 1, high: 2}}\nsearch: {method: grid}",
        ":3: space.lr: a grid needs a list",
    ),
    "too many GPUs": ("resources:\n  gpus_per_trial: 64", ":4: resources.gpus_per_trial: it asks for 64"),
    "unknown metric": ("objective: {metric: pnsr}", ":3: objective.metric: unknown metric"),
    "objective's source": ("objective: {across: {d: 1}}", ":3: objective.across.d: unknown training source"),
    "unknown policy": ("space: {augment.b: [flip]}", ":3: space.augment.b[0]: unknown augmentation policy"),
    "grid too fine": ("rows: {x: {model: {name: antn, grid: 30x30}}}", ":3: rows.x.model.grid:"),
    "turns on an oblong grid": (
        "rows: {x: {model: {name: antn, grid: 1x2}, augment: flip_rotate}}",
        "rows.x.augment:",
    ),
    "no teacher": ("space: {loss.feature_transfer: [1]}", "only a student"),
    "missing weights": ("space: {weights: [none.pt]}", "there is no file"),
    "no such stage": ("space: {stages.1.lr: [1]}", "there is no item 1"),
    "unclosed bracket": ("space: {lr: [1, 2}\n", ":3: this is not valid YAML"),
    "tab": ("search:\n\ttrials: 3", ":4: this is not valid YAML"),
    "code": ("name: !!python/object/apply:os.getcwd []", ":3: this is not valid YAML"),
    "escaping name": ("name: ../up", ":3: name: this names a folder"),
    "a section as a word": (
        "objective: ssim",
        ":3: objective: this is a section. Write it like {metric: ssim}",
    ),
    "a corner that cannot branch": (
        "space: {mixture: simplex, warmup: [0, 4]}\nsearch: {method: mixture}",
        "too few steps after the warm-up",
    ),
    "a row that cannot branch": (
        "space: {mixture: simplex}\nrows: {x: {}, y: {mixture: a}}\nsearch: {method: mixture}",
        ":3: space.mixture: a row or the last stage sets its own mixture",
    ),
    "no room for a search": (
        "space: {lr: {low: 1, high: 2}}\nsearch: {steps: 30, confirm: 2}",
        "at least 40 steps",
    ),
    "nameless row": ("rows: [{lr: 1}]", ":3: rows[0]: each row needs a `name`"),
}


@pytest.mark.parametrize(("text", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_message_with_file_line_and_field(sweep_file, hazesweep, tmp_path, text, expected):
    result = hazesweep("run", sweep_file(text))
    [message] = result.err[result.err.index("error: ") :].splitlines()
    assert (result.status, result.out) == (2, "")
    assert "tiny.yaml:" in message
    assert expected in result.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("sources.b=nowhere", "--set sources.b=nowhere: sources.b: "),
        ("trial.steps=-1", "--set trial.steps=-1: trial.steps: -1 is not allowed. Make it greater than 0."),
        ("crop=big", "Make it a valid integer, or 'full'."),
        ("lr=[1, 2]", "list them under `space`"),
        ("steps", "write it as key=value"),
    ],
)
def test_a_mistake_in_an_override_names_the_override(sweep_file, hazesweep, assignment, expected):
    result = hazesweep("check", sweep_file(), "--set", assignment)
    assert result.status == 2
    assert expected in result.err


def test_ratios_and_exponents_are_read_as_yaml_1_2(tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("sources: {a: x, b: y}\ntrial: {mixture: 5:1, lr: 1e-4, steps: 5e5}")
    trial = SweepFile(path).sweep.trial
    assert (trial.mixture, trial.lr, trial.steps) == ("5:1", 0.0001, 500_000)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = "name: é\nsources:\n  a: x\nspace:\n  # lr: [1]\n"
    (tmp_path / "a.yaml").write_text(text, "utf-8")
    (tmp_path / "b.yaml").write_text(text, encoding, newline="\r\n")
    assert SweepFile(tmp_path / "a.yaml").sweep == SweepFile(tmp_path / "b.yaml").sweep


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n"
        + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 15)),
        "a: &a [*a]",
        "a: " + "[" * 5000 + "]" * 5000,
        "a: " + "x" * 10**7,
    ],
    ids=["aliases", "cycle", "nesting", "size"],
)
def test_a_file_past_a_limit_is_refused_within_little_memory(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    result = subprocess.run(
        [sys.executable, "-m", "sweeps", "check", tmp_path / "s.yaml"],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)),
    )
    assert result.returncode == 2
    assert "limit" in result.stderr


def examples(path, *overrides):
    return make_plan(SweepFile(path, overrides), None, silent).search.examples


def test_equal_trials_are_one_however_they_are_written(sweep_file):
    mixtures = "[1:1:0, 2:2:0, {a: 0.5, b: 0.5}, {a: 50%, b: 50%, c: 0}, [3, 3, 0]]"
    assert len(examples(sweep_file(f"space: {{mixture: {mixtures}, loss: [l1, {{l1: 1, ssim: 0}}]}}"))) == 1


def test_sweeping_one_loss_weight_keeps_the_default_loss(sweep_file):
    losses = [each.settings.stages[0].loss for each in examples(sweep_file("space: {loss.ssim: [0, 0.2]}"))]
    assert losses == [{"l1": {"weight": 1}}, {"l1": {"weight": 1}, "ssim": {"weight": 0.2}}]


def test_sweeping_one_operation_of_one_source_keeps_the_rest_of_its_policy(sweep_file):
    [only] = examples(sweep_file("space: {augment.b.vflip: [0.3]}"))
    augment = only.settings.stages[0].augment
    assert {name: list(policy) for name, policy in augment.items()} == {
        "a": ["hflip"],
        "b": ["hflip", "vflip"],
        "c": ["hflip"],
    }
    assert augment["b"]["vflip"]["p"] == 0.3


def test_an_option_applies_only_to_the_model_that_has_it(sweep_file):
    found = examples(
        sweep_file("space: {model.name: [aod_net, ffa_net, dcp], model.blocks: [1, 2], lr: [0.1]}")
    )
    assert [each.params for each in found] == [
        {"model.name": "aod_net", "lr": 0.1},
        {"model.name": "ffa_net", "model.blocks": 1, "lr": 0.1},
        {"model.name": "ffa_net", "model.blocks": 2, "lr": 0.1},
        {"model.name": "dcp"},
    ]


def test_a_stage_inherits_what_it_does_not_set(sweep_file):
    path = sweep_file("space: {lr: [0.5], stages.1.loss.mse: [2]}", stages=[{"mixture": "a"}, {"lr": 0.1}])
    first, second = examples(path)[0].settings.stages
    assert (first.lr, first.mixture, list(first.loss)) == (0.5, {0: {"a": 1}}, ["l1"])
    assert (second.lr, len(second.mixture[0]), list(second.loss)) == (0.1, 3, ["l1", "mse"])


def test_the_resolved_file_in_the_run_folder_means_the_same_sweep(sweep_file, hazesweep):
    path = sweep_file("space: {mixture: [5:1:0, a]}", stages=[{"steps": 1}, {"lr": 0.1}])
    assert json.loads(hazesweep("train", path, "--format", "json").out)[0]["status"] == "finished"
    assert examples("runs/tiny-train/sweep.resolved.yaml") == examples(path)


def test_sweeping_an_operation_adds_it_to_every_sources_own_policy(sweep_file):
    off, on = examples(sweep_file("space: {augment.brightness: [0, 0.5]}", augment={"a": "flip_rotate"}))
    policies = {"a": {"hflip", "vflip", "quarter_turns"}, "b": {"hflip"}, "c": {"hflip"}}
    for found, added in [(off, set()), (on, {"brightness"})]:
        assert {name: set(each) for name, each in found.settings.stages[0].augment.items()} == {
            name: each | added for name, each in policies.items()
        }


def test_an_override_reaches_a_rows_dotted_field_and_pins_a_swept_one(sweep_file):
    path = sweep_file("rows: {y: {loss.ssim: 0.1}}\nspace: {lr: [0.1, 0.2]}")
    [stage] = (each.settings.stages[0] for each in examples(path, "rows.y.loss.ssim=0.5", "lr=0.7"))
    assert (stage.loss, stage.lr) == ({"l1": {"weight": 1}, "ssim": {"weight": 0.5}}, 0.7)


@pytest.mark.parametrize(("text", "flags"), [("space: {lr: [1, 2]}", []), ("", ["--set", "lr=1"])])
def test_a_setting_that_every_stage_overrules_is_refused(sweep_file, hazesweep, text, flags):
    result = hazesweep("check", sweep_file(text, stages=[{"lr": 0.1}, {"lr": 0.2}]), *flags)
    assert "every stage sets its own lr, so this would change nothing. Set stages.1.lr" in result.err
