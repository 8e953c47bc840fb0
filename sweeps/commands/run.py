import logging
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import psutil

from cluster.kubernetes.stop_request import watching_stop_requests
from cluster.ray.joined import joined_ray, watching_nodes
from data_shards.common.progress import Progress, silent
from sweeps.analysis.leaderboard import Leaderboard, rank
from sweeps.common.paths import PathLike
from sweeps.config.sweep_file import SweepFile
from sweeps.scheduling.pausing import Paused
from sweeps.submission.request import Submission

logger = logging.getLogger(__name__)


def run(
    sweep: PathLike,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    progress: Progress = silent,
    address: str | None = None,
) -> Leaderboard:
    """Start or continue the sweep file `sweep` in the run folder `out`, by default `runs/<name>`.

    `overrides` are like `trial.steps=100`. `address` names a Ray cluster of which this machine is a node.
    """
    return _run(SweepFile(sweep, overrides), out, address, progress)


def run_submitted(progress: Progress = silent) -> Leaderboard:
    """Run the sweep that `submit` sent to this cluster job, on the Ray cluster that the job started."""
    sent = Submission.received()
    # KubeRay starts the driver as soon as all pods are ready. Slurm's script sets an earlier time.
    os.environ.setdefault("HAZESWEEP_JOB_START", str(int(psutil.Process().create_time())))
    return _run(sent.file(), sent.out, os.environ.get("RAY_ADDRESS"), progress, sent)


def _run(
    file: SweepFile,
    out: PathLike | None,
    address: str | None,
    progress: Progress,
    sent: Submission | None = None,
) -> Leaderboard:
    with ExitStack() as stack:
        cluster = stack.enter_context(joined_ray(address)) if address else None
        if address and sent:
            stack.enter_context(watching_nodes(partial(_pause, "A node was lost.")))
        if sent and sent.worker_pods:
            if len(cluster or ()) < sent.worker_pods:
                # This is a head that replaced a lost one. The sweep would never use workers that join later.
                logger.warning("Not all %d worker pods have joined Ray. Stopping.", sent.worker_pods)
                raise Paused
            stack.enter_context(watching_stop_requests(partial(_pause, "A pod is being deleted.")))
        # Imported after the file is read, so that a typo is reported without waiting for torch.
        from sweeps.planning.plan import make_plan
        from sweeps.scheduling.driver import carry_out, on_joined_ray, on_local_ray

        plan = make_plan(file, out, progress, cluster=cluster, shards=sent.shards if sent else None)
        return rank(carry_out(plan, on_joined_ray if address else on_local_ray, progress))


def _pause(cause: str) -> None:
    """Pause the sweep. The cluster restarts it on a full set of nodes, from the last checkpoints."""
    logger.warning("%s Pausing.", cause)
    os.kill(os.getpid(), signal.SIGUSR1)
