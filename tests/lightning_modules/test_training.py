import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from data_shards.common.progress import silent
from data_shards.errors import InputError
from lightning_modules.jobs.schema import Optimisation
from lightning_modules.methods.schedules import learning_rate
from lightning_modules.networks import NETWORKS
from lightning_modules.training.batches import scored_readers, training_reader
from lightning_modules.training.dry_run import dry_run
from lightning_modules.training.job import run_job
from lightning_modules.weights.checkpoints import load_dehazer, require_checkpoint
from sweeps.config.sweep_file import SweepFile
from sweeps.planning.plan import make_plan

ANTN = {"name": "antn", "width": 8, "repeats": 1, "grid": "1x1"}


@pytest.fixture
def prepare(sweep_file, tmp_path_factory):
    def job_and_runtime(runtime=None, **trial):
        plan = make_plan(SweepFile(sweep_file(**trial)), None, silent, single=True)
        [job] = plan.search.examples[0].settings.jobs(0, plan.search.examples[0].weights)
        changes = {"checkpoints": tmp_path_factory.mktemp("checkpoints"), "threads": 1, **(runtime or {})}
        return job, plan.runtime.model_copy(update=changes)

    return job_and_runtime


def train(job, runtime, report=lambda update: None):
    outcome = run_job(job, runtime, report)
    assert outcome.status == "finished", outcome.message
    return outcome


def weights(job, runtime):
    return require_checkpoint(runtime.checkpoint(job.id))["weights"]


@pytest.fixture
def inputs(monkeypatch):
    """Every tensor that AOD-Net is trained on."""
    seen, forward = [], NETWORKS["aod_net"].forward

    def watched(self, hazy):
        if self.training:
            seen.append(hazy.clone())
        return forward(self, hazy)

    monkeypatch.setattr(NETWORKS["aod_net"], "forward", watched)
    return seen


def test_the_ratio_arrives_at_the_models_input_to_within_one_crop(prepare, inputs):
    outcome = train(*prepare(mixture="5:1:0", batch=4, steps=25, crop=40))
    # Each source's veil has its own colour, so the pixels say where a crop came from.
    red, _, blue = torch.cat(inputs).mean((2, 3)).T
    from_b, from_c = blue - red > 0.13, red - blue > 0.13
    assert (from_b.cumsum(0) - torch.arange(1, 101) / 6).abs().max() < 1
    assert (outcome.delivered, from_c.sum()) == ({"a": 100 - from_b.sum(), "b": from_b.sum()}, 0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_dry_run_times_scoring_although_untrained_weights_overflow(prepare, monkeypatch, value):
    job, runtime = prepare()
    monkeypatch.setattr(NETWORKS["aod_net"], "forward", lambda self, hazy: torch.full_like(hazy, value))
    speed = dry_run(job.model_copy(update={"stage": None}), runtime, (32, 32), ranks=1, small=False)
    assert speed.seconds_per_scored_pixel > 0


def test_loader_workers_change_no_batch(prepare, inputs):
    for workers in (0, 1, 3):
        train(*prepare({"loader_workers": workers}, augment="flip_rotate"))
    none, one, three = torch.cat(inputs).chunk(3)
    assert torch.equal(none, one)
    assert torch.equal(none, three)


def test_every_validation_image_is_scored_once_at_full_size_as_scikit_image_would(prepare):
    job, runtime = prepare(model=ANTN)
    scores, dehazer = train(job, runtime).scores, load_dehazer(runtime.checkpoint(job.id))
    for source, reader in scored_readers(runtime).items():
        assert len(scores[source]["psnr"]) == len(reader) == 3
        for index in range(3):
            hazy, clear = (image / 255 for image in reader[index])
            output = dehazer(torch.tensor(hazy).float().permute(2, 0, 1)[None])[0].detach().clamp(0, 1)
            output = output.permute(1, 2, 0).double().numpy()
            ssim = structural_similarity(
                clear,
                output,
                data_range=1,
                channel_axis=2,
                gaussian_weights=True,
                use_sample_covariance=False,
            )
            assert scores[source]["psnr"][index] == pytest.approx(
                peak_signal_noise_ratio(clear, output), abs=1e-3
            )
            assert scores[source]["ssim"][index] == pytest.approx(ssim, abs=1e-4)


def test_training_matches_a_bare_pytorch_loop(prepare, inputs):
    job, runtime = prepare(mixture="a", crop="full", batch=7, augment="none", loss="mse", clip=0.05, steps=6)
    train(job, runtime)
    torch.manual_seed(0)
    bare = NETWORKS.build("aod_net")
    reader = training_reader("a", runtime)
    hazy, clear = (
        torch.tensor(np.stack([reader[i][side] for i in range(7)])).permute(0, 3, 1, 2) / 255
        for side in (0, 1)
    )
    optimizer = torch.optim.Adam(bare.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    for _ in range(6):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(bare(hazy), clear).backward()
        torch.nn.utils.clip_grad_norm_(bare.parameters(), 0.05)
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(weights(job, runtime), bare.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("trial", [{"model": ANTN}, {"ema": 0.9, "warmup": 2, "optimizer": "sgd"}])
def test_an_interrupted_job_ends_exactly_as_an_undisturbed_one(prepare, trial):
    expected = train(*prepare(steps=9, **trial))
    job, runtime = prepare({"checkpoint_seconds": 0, "validate_every": 2}, steps=9, **trial)

    def interrupt(update):
        if update.step == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(job, runtime, interrupt)
    steps = []
    resumed = train(job, runtime, lambda update: steps.append(update.step))
    assert (resumed.scores, resumed.delivered, steps) == (expected.scores, expected.delivered, [7, 8])


def test_accumulation_changes_the_memory_and_not_the_step(prepare):
    whole, pieces = prepare(optimizer="sgd"), prepare(optimizer="sgd", accumulate=4)
    train(*whole), train(*pieces)
    torch.testing.assert_close(weights(*whole), weights(*pieces))


def test_ema_scores_the_average_of_the_weights(prepare):
    runs = [
        prepare(schedule="constant", steps=steps, ema=ema) for steps, ema in [(1, 0.05), (2, 0), (2, 0.05)]
    ]
    for run in runs:
        train(*run)
    before, latest, averaged = (weights(*run) for run in runs)
    torch.testing.assert_close(averaged, {name: 0.05 * before[name] + 0.95 * latest[name] for name in latest})


def test_bfloat16_trains_to_nearly_the_same_scores(prepare):
    exact, half = (
        train(*prepare(precision=kind, loss={"l1": 1, "ssim": 1})).scores["a"]["psnr"]
        for kind in ("float32", "bfloat16")
    )
    assert half != exact
    assert half == pytest.approx(exact, abs=0.3)


def test_a_trial_can_start_from_one_of_our_checkpoints_only_if_it_fits(prepare):
    job, runtime = prepare(steps=20)
    trained, path = train(job, runtime), str(runtime.checkpoint(job.id))
    assert train(*prepare(weights=path, steps=1, lr=1e-12)).scores["a"]["psnr"] == pytest.approx(
        trained.scores["a"]["psnr"]
    )
    with pytest.raises(InputError, match=r"trial\.weights: .* does not fit this model"):
        prepare(weights=path, model="ld_net")


def test_a_chained_enhancer_feeds_the_network_in_training_too(prepare, inputs):
    train(*prepare(steps=1))
    train(*prepare(steps=1, model={"name": "aod_net", "before": "clahe"}))
    torch.testing.assert_close(inputs[1], NETWORKS.build("clahe")(inputs[0]))


def test_slurms_variables_do_not_reach_lightning(prepare, monkeypatch):
    expected = train(*prepare()).scores
    for name, value in {"NTASKS": "4", "JOB_NAME": "x", "PROCID": "3", "LOCALID": "3", "NODEID": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert train(*prepare()).scores == expected


@pytest.mark.parametrize(
    ("failure", "status"),
    [(lambda *_: 1 / 0, "failed"), (lambda *_: torch.empty(2**60, dtype=torch.uint8), "out_of_memory")],
)
def test_a_crash_becomes_an_outcome(prepare, monkeypatch, failure, status):
    job, runtime = prepare()
    monkeypatch.setattr(NETWORKS["aod_net"], "forward", failure)
    outcome = run_job(job, runtime, print)
    assert (outcome.status, "Traceback" in outcome.message) == (status, True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "linear", "warmup": 4}, [0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25]),
        ({"schedule": "final_quarter"}, [1, 1, 1, 1, 1, 1, 1, 0.5]),
    ],
)
def test_worked_schedules(settings, expected):
    assert [learning_rate(Optimisation(steps=8, lr=1, **settings), step) for step in range(8)] == expected


def test_one_compilation_serves_every_rate_and_loss_weight_and_changes_no_score(prepare):
    graphs = []

    def counting(graph, inputs, **_):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    for trial in ({"lr": 1e-3}, {"lr": 1e-2, "loss": {"l1": 0.5, "ssim": 0.3}}):
        with torch.compiler.set_stance(force_backend=counting):
            compiled = train(*prepare({"compile": True}, **trial))
        eager = train(*prepare(**trial))
        assert compiled.scores["a"]["psnr"] == pytest.approx(eager.scores["a"]["psnr"], abs=1e-4)
        assert len(graphs) == 1
