"""Inside a Slurm allocation: start Ray as job steps, run a command on it, and requeue if it paused.

SIGUSR1 warns of the time limit, SIGUSR2 is a user's cancel, and SIGTERM means that Slurm is ending the job.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from cluster.common.errors import ClusterError
from cluster.ray.node import READY
from cluster.ray.privacy import private_variables
from cluster.slurm import slurm_client
from cluster.slurm.container import Container
from cluster.slurm.slurm_client import run_client
from cluster.slurm.steps import Launcher, Step

START_ATTEMPTS = 3
STOP_SECONDS = 20
SHARE_OF_WARNING = 0.75
"""The command gets this share of the warning time to save. The rest is for stopping Ray and requeueing."""


def supervise(options: argparse.Namespace) -> int:
    signals: set[int] = set()
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.add(number))
    hosts = run_client("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    hosts.sort(key=lambda host: host != os.environ["SLURMD_NODENAME"])
    # The token is created here and exists only in the environment of this job's processes.
    os.environ.update(private_variables(secrets.token_hex(32), one_machine=len(hosts) == 1))
    # This named the clusters to submit to. From inside the job, srun must ask only its own.
    os.environ.pop("SLURM_CLUSTERS", None)
    launcher = Launcher(
        options.cpus, options.gpus, options.scratch, options.container, options.mount, options.variable
    )
    launcher.make_scratch(hosts)
    with ExitStack() as stack:
        address, steps = _start_ray(hosts, launcher, stack)
        os.environ["RAY_ADDRESS"] = address
        _say(f"Ray is at {address}, on {', '.join(hosts)}.")
        status = (
            os.EX_TEMPFAIL
            if signals
            else _run(launcher.start_here(options.command), options.warning, steps, signals)
        )
    job = os.environ["SLURM_JOB_ID"]
    # Requeueing would also bring back a job that was cancelled a moment ago.
    is_ours = slurm_client.state(job, os.environ["SLURM_JOB_NAME"]).detail.startswith("RUNNING")
    if status != os.EX_TEMPFAIL or signal.SIGTERM in signals or not is_ours:
        return status
    if signal.SIGUSR2 in signals:
        run_client("scancel", job)
    elif int(os.environ.get("SLURM_RESTART_COUNT", 0)) < options.requeues:
        _say("Requeueing.")
        run_client("scontrol", "requeue", job)
    else:
        _say(f"Not requeued: the profile allows {options.requeues} requeues. Submit again to continue.")
    return status


def _start_ray(hosts: list[str], launcher: Launcher, stack: ExitStack) -> tuple[str, list[Step]]:
    for _ in range(START_ATTEMPTS):
        with ExitStack() as attempt:
            steps: list[Step] = []
            attempt.callback(_stop, steps)
            steps.append(_node(hosts[0], launcher, f"--peer={hosts[-1] if hosts[1:] else '127.0.0.1'}"))
            if address := _address(steps[0]):
                steps += [_node(host, launcher, f"--head={address}") for host in hosts[1:]]
                if all(map(_address, steps[1:])):
                    stack.enter_context(attempt.pop_all())
                    return address, steps
    raise ClusterError(f"Ray did not start on every node in {START_ATTEMPTS} tries. The cause is above.")


def _node(host: str, launcher: Launcher, role: str) -> Step:
    options = [f"--scratch={launcher.scratch}", f"--cpus={launcher.cpus}", f"--gpus={launcher.gpus}", role]
    return launcher.start_step(host, [sys.executable, "-P", "-m", "cluster.ray.node", *options])


def _address(step: Step) -> str | None:
    """Wait until the node is ready, or has failed."""
    return next((line.split()[-1] for line in step.stdout or () if line.startswith(READY)), None)


def _stop(steps: list[Step]) -> None:
    """A node stops when its input ends. `ray stop` would also end other jobs' processes on the host."""
    for step in reversed(steps):
        try:
            step.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            step.kill()


def _run(command: Step, warning: int, steps: list[Step], signals: set[int]) -> int:
    while command.poll() is None and not signals and all(step.poll() is None for step in steps):
        time.sleep(0.2)
    lost = any(step.poll() is not None for step in steps)
    if command.poll() is None or lost:
        _say("A node was lost." if lost else f"Got {signal.Signals(min(signals)).name}. Saving checkpoints.")
        command.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            command.wait(warning * SHARE_OF_WARNING)
        command.kill()
        return os.EX_TEMPFAIL if command.wait() or lost else 0
    # If the command was killed, perhaps for lack of memory, it can continue from its checkpoints.
    # srun and container runtimes report a signal as 128 plus its number.
    is_killed = command.returncode < 0 or command.returncode - 128 in signal.valid_signals()
    return os.EX_TEMPFAIL if is_killed else command.returncode


def _say(line: str) -> None:
    print(f"{time.strftime('%F %T')} {line}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--cpus", "--gpus", "--warning", "--requeues"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--scratch", default="")
    parser.add_argument("--container", type=Container.model_validate_json)
    for name in ("--mount", "--variable"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("command", nargs="+")
    try:
        sys.exit(supervise(parser.parse_args()))
    except ClusterError as error:
        sys.exit(f"error: {error}")
