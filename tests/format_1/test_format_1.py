"""What commit 95eb03f wrote still opens and continues, and the names in its docs still work.

`make_fixture.py` made the archive. Each sweep is in it twice: `killed` part of the way, and `finished`.
"""

import json
import pkgutil
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("inline")

ARCHIVE = Path(__file__).resolve().with_name("written_by_95eb03f.tar.xz")
# Wording, timings, paths and the size of the image cache may differ. Nothing else that was printed may.
NOT_COMPARED = {"notes", "sentence", "to_decide", "objective", "message", "seconds", "seconds_per_image"}
NOT_COMPARED |= {"run", "checkpoint", "sweep_file", "sheet", "device", "decoded_bytes"}
# These are worked out from the stored scores, by a method that has since improved.
NOT_COMPARED |= {"low", "high", "scene_error", "seed_error", "margins", "decided"}
COMMANDS = "cancel check dehaze demo evaluate export init inspect leaderboard models pull recommend report"
COMMANDS += " run shard status submit sync train cache"
DOCUMENTED_NAMES = [
    *(f"sweeps:{command}" for command in COMMANDS.split()),
    "sweeps.data:MixedDataModule",
    "sweeps.data:MixedDataset.set_epoch",
    "sweeps.data:MixedDataset.validation",
    "data_shards.errors:InputError",
    "data_shards.augment:OPERATIONS.register",
    "data_shards.augment.operation:Geometric",
    "data_shards.augment.operation:Photometric",
    "lightning_modules.complexity:count_macs",
    "lightning_modules.dehazer:Dehazer",
    "lightning_modules.layers.convolutions:conv",
    "lightning_modules.layers.convolutions:start_near",
    "lightning_modules.layers.padding:SizeRule",
    "lightning_modules.losses:LOSSES.register",
    "lightning_modules.losses.base:Comparison",
    "lightning_modules.losses.base:Loss",
    "lightning_modules.metrics:METRICS.register",
    "lightning_modules.metrics.base:Metric",
    "lightning_modules.networks:NETWORKS.register",
]


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """The archive as the working folder, with the paths in its records pointing there."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in [*tmp_path.rglob("run.json"), *tmp_path.rglob("*.yaml")]:
        path.write_text(path.read_text().replace("/fixture", str(tmp_path)))
    monkeypatch.chdir(tmp_path)


def assert_same(now, before, tolerance, where="the output"):
    """`now` may have gained keys."""
    if isinstance(before, dict):
        for key in before.keys() - NOT_COMPARED:
            assert_same(now[key], before[key], tolerance, f"{where}.{key}")
    elif isinstance(before, list):
        assert len(now) == len(before), where
        for index, pair in enumerate(zip(now, before, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(before, abs=tolerance) if isinstance(before, float) else before), where


def printed(name):
    return json.loads(Path("printed", f"{name}.json").read_text())


def printed_now(hazesweep, command):
    result = hazesweep(*command.split(), "--format", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def entries(folder, kind):
    lines = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
    return [line for line in lines if line["entry"] == kind]


@pytest.mark.usefixtures("unpacked")
@pytest.mark.parametrize(
    ("command", "name", "tolerance"),
    [
        ("inspect shards", "shards", 0),
        ("inspect shards --pairs", "pairs", 0),
        ("leaderboard finished/grid", "grid", 1e-9),
        ("leaderboard finished/tpe", "tpe", 1e-9),
        ("leaderboard finished/mixture", "mixture", 1e-9),
        ("recommend finished/grid", "recommend", 1e-9),
        # These run a network, and another processor may round its sums differently.
        ("evaluate finished/grid shards", "evaluate", 1e-4),
        ("evaluate {weights} shards", "evaluate", 1e-4),
    ],
)
def test_shards_run_folders_and_checkpoints_give_the_same_results(hazesweep, command, name, tolerance):
    command = command.format(weights=printed("evaluate")["weights"])
    assert_same(printed_now(hazesweep, command), printed(name), tolerance)


@pytest.mark.usefixtures("unpacked")
def test_a_finished_sweep_starts_no_job(hazesweep):
    before = entries("finished/grid", "started")
    assert hazesweep("run", "grid.yaml", "--out", "finished/grid").status == 0
    assert entries("finished/grid", "started") == before


@pytest.mark.usefixtures("unpacked")
@pytest.mark.parametrize("name", ["grid", "tpe"])
def test_a_killed_sweep_continues_to_the_result_of_an_undisturbed_one(hazesweep, name):
    killed, finished = f"killed/{name}", f"finished/{name}"
    log = Path(killed, "log.jsonl").read_bytes()
    assert 0 < len(entries(killed, "ended")) < len(entries(finished, "ended"))
    result = hazesweep("run", f"{name}.yaml", "--out", killed)
    assert result.status == 0, result.err
    assert Path(killed, "log.jsonl").read_bytes().startswith(log)
    now, before = (sorted(entries(each, "ended"), key=lambda end: end["job"]) for each in (killed, finished))
    assert [end["job"] for end in now] == [end["job"] for end in before]
    saved_steps = sum(end["outcome"].pop("taken") for end in before)
    saved_steps -= sum(end["outcome"].pop("taken") for end in now)
    # The grid was killed three steps into a job, which must resume from its checkpoint.
    assert saved_steps == (3 if name == "grid" else 0)
    for end in before:  # It was the mean since the last report, and is now that of the last curve point.
        del end["outcome"]["loss"]
    assert_same([end["outcome"] for end in now], [end["outcome"] for end in before], 1e-3)
    assert_same(printed_now(hazesweep, f"leaderboard {killed}"), printed(name), 1e-3)


@pytest.mark.usefixtures("unpacked")
def test_a_killed_mixture_search_keeps_its_jobs_and_split_and_the_new_search_plans_the_rest(hazesweep):
    # With more slots, the old search would also have queued this baseline, which the new one has no use for.
    baseline = [entries("finished/mixture", kind)[-1] for kind in ("proposed", "queued")]
    with Path("killed/mixture/log.jsonl").open("a") as log:
        log.writelines(f"{json.dumps(entry)}\n" for entry in baseline)
    kept = {end["job"] for end in entries("killed/mixture", "ended")}
    started = len(entries("killed/mixture", "started"))
    assert hazesweep("run", "mixture.yaml", "--out", "killed/mixture").status == 0
    assert kept.isdisjoint(each["job"] for each in entries("killed/mixture", "started")[started:])
    now, before = (
        {end["job"]: end["outcome"]["scores"] for end in entries(f"{folder}/mixture", "ended")}
        for folder in ("killed", "finished")
    )
    shared = now.keys() & before.keys()
    assert len(shared) > len(kept)
    assert_same([now[job] for job in shared], [before[job] for job in shared], 1e-3)
    for folder in ("killed", "finished"):
        assert printed_now(hazesweep, f"recommend {folder}/mixture")["at_risk"] >= 0
    assert Path(printed_now(hazesweep, "recommend killed/mixture")["model"]).exists()
    status = printed_now(hazesweep, "status killed/mixture")
    assert (status["state"], status["trials"]["skipped"]) == ("finished", 1)


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_each_documented_name_can_be_imported_and_called(name):
    assert callable(pkgutil.resolve_name(name))
