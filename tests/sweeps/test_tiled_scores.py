"""Once one trial's images do not fit in memory, every trial of the run is scored in the same tiles."""

import pytest

import sweeps
from data_shards.errors import InputError
from lightning_modules.scoring import tile_choice
from sweeps.record.record import read_record

MODELS = "space: {model: [aod_net, ld_net, {name: antn, width: 8, repeats: 1, grid: 1x1}]}"


@pytest.fixture
def large_sweep(tmp_path, monkeypatch):
    from sweeps.diagnostics.workloads import write_pairs

    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "pairs", 160)
    trial = "trial: {crop: 16, steps: 3}\nsearch: {confirm: 1}"
    (tmp_path / "sweep.yaml").write_text(
        f"sources: {{a: {{path: pairs, val: 2, test: 1}}}}\n{trial}\n{MODELS}"
    )
    return tmp_path / "sweep.yaml"


def test_earlier_trials_are_scored_again_without_training(large_sweep, inline, monkeypatch):
    whole = sweeps.run(large_sweep, "whole")
    monkeypatch.setattr(
        tile_choice,
        "fits_in_host_memory",
        lambda dehazer, pixels: pixels <= 128**2 or not type(dehazer).__module__.endswith("ld_net"),
    )
    tiled = sweeps.run(large_sweep, "tiled")
    record = read_record("tiled")
    assert record.complete
    assert {str(outcome.tiles) for outcome in record.outcomes.values()} == {"{'a': 128}"}
    assert record.spent.steps == read_record("whole").spent.steps
    scores = ({str(row.params["model"]): row.score for row in board.rows} for board in (tiled, whole))
    changes = {
        model: abs(score - other)
        for (model, score), (_, other) in zip(*map(sorted, map(dict.items, scores)), strict=True)
    }
    # Tiles change nothing for a network that sees only a few pixels around. They do change ANTN's scores.
    assert [change > 1e-3 for change in changes.values()] == ["antn" in model for model in changes]
    assert all("a in tiles of 128 pixels" in row.protocol for row in tiled.rows)
    assert "a in tiles of 128 pixels" in sweeps.evaluate("tiled", "tiled").protocol
    with pytest.raises(InputError, match="one scored the images of a whole, and the other in tiles of 128"):
        sweeps.leaderboard("whole", "tiled")
