"""Starting processes on the nodes of this Slurm job, inside the profile's container if it has one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.common.errors import ClusterError
from cluster.common.submitted_job import call
from cluster.slurm.container import Container, Launch

Step = subprocess.Popen[str]


@dataclass
class Launcher:
    cpus: int
    gpus: int
    scratch: str
    container: Container | None
    paths: Sequence[str]
    """What the container mounts, beside the working folder, the home folder and the temporary ones."""
    names: Sequence[str]
    """The environment variables that the container's image must not replace."""

    def make_scratch(self, hosts: Sequence[str]) -> None:
        """Create the scratch folder on every node. A container can mount only a folder that exists."""
        if not self.scratch:
            return
        remedy = "Correct `scratch` in the profile."
        if not Path(self.scratch).is_absolute():
            raise ClusterError(f"the scratch folder, {self.scratch}, is not an absolute path. {remedy}")
        try:
            call(*self._srun(hosts), "mkdir", "-p", self.scratch)
        except ClusterError as error:
            raise ClusterError(f"{self.scratch} cannot be created on every node. {remedy} {error}") from None

    def start_step(self, host: str, command: Sequence[str]) -> Step:
        """Start `command` on `host`, with pipes to its input and output."""
        launch = self._launch(command)
        return subprocess.Popen(
            [*self._srun([host]), *launch.srun_options, *launch.command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | launch.variables,
        )

    def start_here(self, command: Sequence[str]) -> Step:
        """Start `command` on this node. The signals that are sent to the returned process reach it."""
        launch = self._launch(command)
        srun = self._srun([os.environ["SLURMD_NODENAME"]]) if launch.srun_options else []
        return subprocess.Popen(
            [*srun, *launch.srun_options, *launch.command], text=True, env=os.environ | launch.variables
        )

    def _srun(self, hosts: Sequence[str]) -> list[str]:
        place = [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", f"--nodelist={','.join(hosts)}"]
        return ["srun", *place, f"--cpus-per-task={self.cpus}", "--overlap", "--export=ALL"]

    def _launch(self, command: Sequence[str]) -> Launch:
        if not self.container:
            return Launch(list(command), [], {})
        # The command and its node's Ray are in two containers. Ray's sockets are in a temporary folder.
        temporary = ["/tmp", tempfile.gettempdir(), self.scratch]
        paths = filter(os.path.exists, [str(Path.cwd()), str(Path.home()), *temporary, *self.paths])
        variables = {
            name: value for name, value in os.environ.items() if name in self.names or name.startswith("RAY_")
        }
        python = self.container.python if command[0] == sys.executable else command[0]
        return self.container.launch([python, *command[1:]], _outermost(paths), variables, self.gpus)


def _outermost(paths: Iterable[str]) -> list[str]:
    """Leave out what is inside another path, and the root, which would hide the image."""
    kept: list[str] = []
    for path in sorted(set(paths) - {"/"}):
        if not any(Path(os.path.realpath(path)).is_relative_to(outer) for outer in kept):
            kept.append(path)
    return kept
