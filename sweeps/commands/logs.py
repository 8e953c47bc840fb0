import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from cluster.common.errors import ClusterError
from data_shards.errors import InputError
from sweeps.common.paths import HEADER_NAME, PathLike
from sweeps.record.output import LogLine, OutputReader, Position
from sweeps.record.record import read_record
from sweeps.record.writer import live_steps
from sweeps.submission.receipt import Receipt, read_receipt

POLL_SECONDS = 0.5
CLUSTER_POLL_SECONDS = 5
"""Asking Slurm or Kubernetes is slower, and burdens a server that others use too."""


class Logs(BaseModel):
    trial: str
    status: str
    """The configuration's status, as on the leaderboard."""
    lines: list[LogLine] = []

    def __str__(self) -> str:
        return "\n".join(map(str, self.lines))


class Request(BaseModel):
    """What `logs` asks of a run folder, which on Kubernetes is read by another process in a pod."""

    run: str
    trial: str
    seed: int | None
    position: Position = {}


class Answer(BaseModel):
    logs: Logs | None = None
    """None if there is no such trial yet, which `problem` then says."""
    problem: str = ""
    is_open: bool = True
    """Whether the trial could still print more."""
    position: Position = {}


def logs(
    run: PathLike, trial: str, seed: int | None = None, follow: Callable[[LogLine], object] | None = None
) -> Logs:
    """What the trial labelled `trial`, such as `t001`, printed in the run folder `run`, and its traceback.

    All the configuration's seeds are included, unless `seed` names one. `follow`, such as `print`, is called
    with each line as it arrives, and the function then returns only when the trial or the sweep has ended.
    """
    receipt, request = read_receipt(Path(run)), Request(run=str(run), trial=trial, seed=seed)
    lines: list[LogLine] = []
    for answer in _from_pods(receipt, request) if receipt and receipt.kubernetes else _here(receipt, request):
        for line in answer.logs.lines if answer.logs else ():
            lines.append(line)
            if follow:
                follow(line)
        if not (follow and answer.is_open):
            break
    if answer.logs is None:
        raise InputError(answer.problem)
    return answer.logs.model_copy(update={"lines": lines})


def answers(request: Request) -> Iterator[Answer]:
    """Read the run folder on this machine. Each answer holds what is new since the one before."""
    while not Path(request.run, HEADER_NAME).exists():
        yield Answer(problem=f"{request.run} holds no {HEADER_NAME}. Check the path, or wait for the sweep.")
    reader = OutputReader(request.run, request.trial, request.seed, request.position)
    while True:
        reader.catch_up()
        if not (trials := reader.trials):
            yield Answer(problem=str(reader.why_no_trial()))
            continue
        record, number = reader.record, trials[0].number
        label, status = record.configurations[number].label, record.status(number)
        yield Answer(
            logs=Logs(trial=label, status=status, lines=reader.new_lines()),
            is_open=any(trial.key in record.open_trials for trial in trials),
            position=reader.position,
        )


def _here(receipt: Receipt | None, request: Request) -> Iterator[Answer]:
    """Answers until the sweep stops. A Slurm job that waits in the queue has not stopped."""
    read = answers(request)
    while True:
        yield next(read)
        if live_steps(Path(request.run)) is not None:
            time.sleep(POLL_SECONDS)
        elif receipt and receipt.state().phase != "ended":
            time.sleep(CLUSTER_POLL_SECONDS)
        else:
            yield next(read)
            return


def _from_pods(receipt: Receipt, request: Request) -> Iterator[Answer]:
    """Answers from the job's head pod, and a last one from the claim, or from a finished copy here."""
    kubernetes = receipt.kubernetes
    assert kubernetes is not None
    folder, asked = Path(request.run), request.model_copy(update={"run": receipt.out})
    is_copied = (folder / HEADER_NAME).exists() and read_record(folder).complete

    def command() -> list[str]:
        return ["hazesweep", "read-logs", asked.model_dump_json()]

    def from_claim() -> Answer:
        with tempfile.TemporaryFile() as printed:
            kubernetes.read_storage(command(), printed)
            printed.seek(0)
            return Answer.model_validate_json(printed.read())

    try:
        phase = receipt.state().phase
    except ClusterError:
        if not is_copied:
            raise
        phase = "ended"
    if phase == "ended" and is_copied:
        yield next(answers(request))
        return
    is_first = True
    while phase != "ended":
        printed = None
        with suppress(ClusterError):  # The head may be starting or ending.
            printed = kubernetes.run_on_head(receipt.name, command())
        if printed or is_first:
            answer = Answer.model_validate_json(printed) if printed else from_claim()
            asked.position, is_first = answer.position or asked.position, False
            yield answer
        time.sleep(CLUSTER_POLL_SECONDS)
        phase = receipt.state().phase
    yield from_claim()
