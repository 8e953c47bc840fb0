"""Writing snapshots to TensorBoard's event files, in one folder for each trial.

A file's bytes are a function of its snapshot. So whatever a kill left of a file, writing its missing end
completes it, and no point is stored twice.
"""

import io
import json
import re
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import PIL.Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from lightning_modules.jobs.schema import Options
from sweeps.common.text import printable, setting
from sweeps.record.record import CRASHED, Record
from sweeps.tracking.snapshots import Snapshot

FOLDER_NAME = "tensorboard"
_FILE_PREFIX = "events.out.tfevents."
_MAX_VALUE, _MAX_NAME_BYTES = 40, 180

_Item = tuple[int, float, str, float | str | Path]
"""A step, a time, a tag, and a number, a text or a picture."""


class TensorBoardRuns:
    """The TensorBoard mirror. The caller holds the run folder's lock."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / FOLDER_NAME
        self.folder.mkdir(exist_ok=True)
        self.sent_file = self.folder / ".sent"
        self._places: defaultdict[str, set[Path]] = defaultdict(set)
        for path in self.folder.glob(f"*/{_FILE_PREFIX}*"):
            self._places[path.suffix[1:]].add(path.parent)
        # Checksums are computed in Python, so a running trial's events are encoded only once.
        self._encoded: dict[str, dict[_Item, bytes]] = {}

    def write(self, snapshot: Snapshot) -> None:
        place = self.folder / folder_name(snapshot)
        # A trial's name changes with the sweep file, for instance when a row is renamed.
        for former in self._places.pop(snapshot.id, set()) - {place}:
            for path in _files(former, snapshot.id):
                path.unlink()
            with suppress(OSError):
                former.rmdir()
        self._places[snapshot.id] = {place}
        known = self._encoded.pop(snapshot.id, {})
        encoded = {item: known.get(item) or _framed(_event(*item)) for item in _items(snapshot)}
        if snapshot.summary is None:
            self._encoded[snapshot.id] = encoded
        # START makes a running TensorBoard forget what it has read from an earlier file.
        start = Event(file_version="brain.Event:2"), Event(session_log=SessionLog(status=SessionLog.START))
        if encoded:
            _complete(place, snapshot.id, b"".join([*map(_framed, start), *encoded.values()]))

    def conclude(self, record: Record) -> None:
        """TensorBoard has no place for the leaderboard."""


def folder_name(snapshot: Snapshot) -> str:
    """TensorBoard names a run after its folder, like `t003,lr=0.001,mixture=5-1-0,seed=0`."""
    config = snapshot.config
    # Two labels may differ only in what is replaced or cut here, so the number keeps them apart.
    label, number = config["trial"], f"{snapshot.number:03}"
    parts = [_safe(label if re.match(rf"t{number}\b", label) else f"{number} {label}")]
    parts += [f"{_safe(path)}={_safe(setting(value))}" for path, value in config["params"].items()]
    start = ",".join(parts).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return ",".join([start, *(f"{key}={config[key]}" for key in ("seed", "fold") if key in config)])


def _safe(text: str) -> str:
    """Only characters that mean nothing to a file system or a shell. Long text keeps both of its ends."""
    text = re.sub(r"[^\w.+-]+", "_", re.sub(r": ?", "-", text)).strip("_")
    return text if len(text) <= _MAX_VALUE else f"{text[: _MAX_VALUE // 2]}..{text[-_MAX_VALUE // 2 :]}"


def _items(snapshot: Snapshot) -> Iterator[_Item]:
    """In an order in which a trial that goes on only adds to the end."""
    if not snapshot.history and snapshot.summary is None:
        return
    settings, step, when = dict(snapshot.config), 0, next(iter(snapshot.times), 0.0)
    protocol = settings.pop("protocol")  # Its tiles may still change while the trial runs.
    yield 0, when, "settings", _verbatim(settings)
    for row, when in zip(snapshot.history, snapshot.times, strict=True):
        step = row["step"]
        yield from ((step, when, name, value) for name, value in row.items() if name != "step")
        if step in snapshot.samples:
            yield step, when, "samples", snapshot.samples[step]
    if snapshot.summary and snapshot.summary["status"] not in CRASHED:  # A crashed trial is tried again.
        yield step, when, "result", _verbatim({**snapshot.summary, "protocol": protocol})


def _verbatim(values: Options) -> str:
    """TensorBoard reads text as Markdown, which leaves an indented block as it is."""
    return textwrap.indent(json.dumps(values, indent=2), "    ")


def _event(step: int, when: float, tag: str, content: float | str | Path) -> Event:
    if isinstance(content, str):
        summary = text_pb(tag, content)
    elif isinstance(content, Path):
        with PIL.Image.open(content) as picture:
            size = {"width": picture.width, "height": picture.height}
        image = Summary.Image(**size, colorspace=3, encoded_image_string=content.read_bytes())
        summary = Summary(value=[Summary.Value(tag=tag, image=image)])
    else:
        summary = Summary(value=[Summary.Value(tag=printable(tag), simple_value=content)])
    return Event(step=step, wall_time=when, summary=summary)


def _framed(event: Event) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _files(place: Path, run_id: str) -> list[Path]:
    return sorted(place.glob(f"{_FILE_PREFIX}*.{run_id}"))


def _complete(place: Path, run_id: str, content: bytes) -> None:
    """Leave exactly `content` in the folder: append to its newest file, or else begin a new one."""
    place.mkdir(parents=True, exist_ok=True)
    files = _files(place, run_id)
    if not files or not content.startswith(stored := files[-1].read_bytes()):
        # TensorBoard reads files in the order of their names, and the nodes' clocks may differ.
        order = max([time.time_ns(), *(int(path.suffixes[-2][1:]) + 1 for path in files)])
        files.append(place / f"{_FILE_PREFIX}{order}.{run_id}")
        stored = b""
    for outdated in (path for path in files[:-1] if path.stat().st_size):
        # A running TensorBoard may never move on to the new file if the one that it is reading is deleted.
        outdated.write_bytes(b"")
    if len(stored) < len(content):
        with files[-1].open("ab") as file:
            file.write(content[len(stored) :])
