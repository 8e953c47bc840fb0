"""Write `written_by_95eb03f.tar.xz`, which `test_format_1.py` reads.

The archive is evidence of what users have on disk, so it must come from that commit and no later one:

    PYTHONPATH=<a checkout of 95eb03f> python tests/format_1/make_fixture.py
"""

import io
import os
import shutil
import socket
import tarfile
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np
import torch
from sweeps.execution import allocation, driver

import sweeps
from sweeps.cli.main import app
from sweeps.record.writer import RecordWriter

ARCHIVE = Path(__file__).resolve().with_name("written_by_95eb03f.tar.xz")
SOURCES = "sources: {a: shards, b: {path: images/b, val: 3, test: 2}}"
TRIAL = "model: aod_net, crop: 16, batch: 4, lr: 0.01"
# Each sweep's settings, and the number of jobs that have ended when it is killed.
SWEEPS = {
    "grid": (
        f"trial: {{{TRIAL}, ema: 0.5, stages: [{{steps: 2, mixture: a}}, {{steps: 6}}]}}\n"
        "space: {mixture: [1:1, 1:3]}\n"
        "search: {confirm: 1}\n"
        "resources: {checkpoint_seconds: 1e-9}",
        2,
    ),
    "tpe": (
        f"trial: {{{TRIAL}, steps: 4}}\n"
        "space: {lr: {low: 1e-4, high: 1e-1, log: true}}\n"
        "search: {method: tpe, trials: 12, confirm: 0}",
        18,
    ),
    "mixture": (
        f"trial: {{{TRIAL}, steps: 8}}\nspace: {{mixture: simplex}}\nsearch: {{method: mixture, confirm: 0}}",
        3,
    ),
}


def write_images():
    random = np.random.default_rng(0)
    for name, veil in {"a": (230, 230, 230), "b": (240, 170, 90)}.items():
        for index in range(9):
            clear = random.integers(0, 200, (4, 5, 3), np.uint8).repeat(6, 0).repeat(6, 1)
            for side, image in {"gt": clear, "hazy": 0.55 * clear + 0.45 * np.array(veil)}.items():
                Path("images", name, side).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(f"images/{name}/{side}/{index}.png", image.astype(np.uint8))


def save_output(path, command):
    with Path(path).open("w") as file, redirect_stdout(file):
        app([*command.split(), "--format", "json"], standalone_mode=False)


def run_and_copy(name, ended_jobs):
    """Run a sweep, and copy its folder as a kill would leave it: the grid's in the middle of a job."""
    append, save = RecordWriter.append, torch.save
    log, copy = Path("finished", name, "log.jsonl"), Path("killed", name)
    saves = 0

    def is_due():
        return not copy.exists() and log.read_text().count('"entry":"ended"') == ended_jobs

    def appending(writer, entry):
        append(writer, entry)
        if name != "grid" and is_due():
            shutil.copytree(log.parent, copy)

    def saving(*arguments):
        nonlocal saves
        if name == "grid" and is_due() and (saves := saves + 1) == 4:
            shutil.copytree(log.parent, copy)
        save(*arguments)

    RecordWriter.append, torch.save = appending, saving
    sweeps.run(f"{name}.yaml", log.parent)
    RecordWriter.append, torch.save = append, save


def main(root):
    os.environ["XDG_CACHE_HOME"] = f"{root}/cache"
    os.chdir(root)
    driver.on_local_ray, allocation.usable_cpus = driver.in_this_process, lambda: 1
    write_images()
    Path("printed").mkdir()
    save_output("printed/shards.json", "shard images/a shards --val 3 --test 2")
    save_output("printed/pairs.json", "inspect shards --pairs")
    for name, (settings, ended_jobs) in SWEEPS.items():
        Path(f"{name}.yaml").write_text(f"{SOURCES}\n{settings}\n")
        run_and_copy(name, ended_jobs)
        save_output(f"printed/{name}.json", f"leaderboard finished/{name}")
        if name != "grid":
            shutil.rmtree(f"finished/{name}/checkpoints")
    save_output("printed/recommend.json", "recommend finished/grid")
    save_output("printed/evaluate.json", "evaluate finished/grid shards")
    shutil.rmtree("cache")
    shutil.rmtree("images/a")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(each for each in Path().rglob("*") if each.is_file()):
            if path.suffix in (".json", ".jsonl", ".yaml"):
                text = path.read_text().replace(root, "/fixture")
                path.write_text(text.replace(f'"{socket.gethostname()}"', '"another-host"'))
            assert root.encode() not in path.read_bytes(), path
            member = tarfile.TarInfo(str(path))
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
