import json
import struct
from pathlib import Path

import pytest
from wandb.proto import wandb_internal_pb2

import sweeps

pytestmark = pytest.mark.usefixtures("inline")
BLOCK = 32768


def stored_records(path):
    """W&B's file is a LevelDB log of protobuf records."""
    data, position, pending = path.read_bytes(), 7, b""
    while position < len(data):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(folder):
    for path in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        records = list(stored_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        history = [values(record.history.item) for record in records if record.HasField("history")]
        summary = {key: value for record in records for key, value in values(record.summary.update).items()}
        yield run, values(run.config.update), history, summary


def test_each_trial_is_one_run_in_the_sweeps_group(sweep_file):
    text = "space: {lr: [0.003, 1e30]}\nvalidate_every: 2\nwandb: {project: haze, mode: offline}"
    good, _ = sweeps.run(sweep_file(text, optimizer="sgd", mixture="5:1:0")).rows
    runs = {
        config["params"]["lr"]: (run, history, summary)
        for run, config, history, summary in offline_runs("runs/tiny")
    }
    assert [(run.project, run.run_group) for run, _, _ in runs.values()] == [("haze", "tiny")] * 2
    _, history, summary = runs[0.003]
    assert [point["step"] for point in history] == [2, 4, 5]
    assert history[-1]["b/psnr"] == pytest.approx(good.metrics["b"]["psnr"])
    assert summary.items() >= {"score": good.score, "delivered/a": 25, "delivered/b": 5}.items()
    assert runs[1e30][2]["status"] == "diverged"


def test_without_a_section_nothing_is_logged(sweep_file):
    sweeps.run(sweep_file())
    assert not Path("runs/tiny/wandb").exists()
