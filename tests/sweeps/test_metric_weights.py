import json
from pathlib import Path

import pytest

import sweeps
from cluster.slurm import slurm_client as slurm
from lightning_modules.metrics import METRICS, niqe_model


@pytest.fixture
def published(niqe_model, monkeypatch):
    """NIQE's model at a local address, and a NIQE that accepts the tiny sources."""
    monkeypatch.setattr("lightning_modules.metrics.niqe_model.MODEL_URL", niqe_model.as_uri())
    monkeypatch.setattr(METRICS["niqe"], "smallest_side", 1)


def test_submit_fetches_a_metrics_weights_to_where_the_nodes_look(sweep_file, published, monkeypatch):
    monkeypatch.setattr(slurm, "submit", lambda *_: "17")
    sweep = sweep_file("metrics: [niqe]")
    Path("slurm.yaml").write_text(
        '{kind: slurm, nodes: 1, gpus_per_node: 1, time: "1:00:00", storage: shared}'
    )
    sweeps.submit(sweep, "slurm.yaml", dry_run=True)
    assert not list(Path().rglob("*.npz"))

    script = sweeps.submit(sweep, "slurm.yaml").text
    torch_home = Path.cwd() / "shared/weights/torch"
    assert str(torch_home) in script
    monkeypatch.setenv("TORCH_HOME", str(torch_home))
    assert niqe_model.model_path().is_file()


def test_check_names_the_metric_whose_weights_cannot_be_fetched(
    sweep_file, published, hazesweep, monkeypatch
):
    sweep = sweep_file("metrics: [niqe]")
    monkeypatch.setattr(niqe_model, "MODEL_URL", (Path.cwd() / "absent").as_uri())
    monkeypatch.setenv("TORCH_HOME", str(Path.cwd()))
    done = hazesweep("check", sweep)
    assert done.status == 2
    assert "metrics: NIQE's model could not be fetched" in " ".join(done.err.split())


def test_a_variant_can_be_the_objective(sweep_file, hazesweep):
    name = "psnr_y_crop4_8bit"
    sweep = sweep_file(f"objective: {{metric: {name}}}")
    assert hazesweep("train", sweep, "--out", "run").status == 0
    [row] = json.loads(hazesweep("leaderboard", "run", "--format", "json").out)
    scores = [source[name] for source in row["metrics"].values()]
    assert row["score"] == pytest.approx(sum(scores) / 3, abs=1e-4)
