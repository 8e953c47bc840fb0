"""Running a job step inside an Apptainer or a Pyxis container."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from cluster.common.errors import ClusterError
from cluster.common.profile import Line, Strict, like

Mount = Annotated[str, like(r"/[^:,]*(:/[^:,]*(:r[ow])?)?", "Write /path, /path:/inside or /path:/inside:ro")]


class Launch(NamedTuple):
    """How to start a command."""

    command: list[str]
    srun_options: list[str]
    """If there are any, only srun can start the command."""
    variables: dict[str, str]


class Container(Strict):
    runtime: Literal["apptainer", "pyxis"]
    image: Line
    """An image file that all nodes see, or a name that the runtime can pull. It holds hazesweep."""
    python: Line = "python"
    """The image's Python."""
    mounts: list[Mount] = []
    """Paths to mount, beside those that the sweep file and the profile name."""

    def require_mountable(self, paths: Iterable[str]) -> None:
        # Both runtimes take one list with these separators. Pyxis also writes each path into an fstab.
        separators = r'[,:"\\\s]' if self.runtime == "pyxis" else r'[,:"\\]'
        for path in paths:
            if found := re.search(separators, path):
                raise ClusterError(
                    f"container: {self.runtime} cannot mount {path}, because of the {found[0]!r} in it. "
                    "Rename it, or run without a container."
                )

    def launch(
        self, command: Sequence[str], paths: Sequence[str], variables: Mapping[str, str], gpus: int
    ) -> Launch:
        """Run `command` in the current folder, with `paths` mounted where they are outside.

        The container inherits our environment variables, and only `variables` replace the image's own.
        """
        self.require_mountable(paths)
        # Packages in the user's home folder would hide those of the image.
        variables = {"PYTHONNOUSERSITE": "1", **variables}
        mounts = ",".join([*(f"{path}:{path}" for path in paths), *self.mounts])
        if self.runtime == "pyxis":
            names = ",".join(variables)
            options = {"image": self.image, "mounts": mounts, "workdir": Path.cwd(), "env": names}
            flags = [f"--container-{name}={value}" for name, value in options.items()]
            return Launch(list(command), [*flags, "--no-container-remap-root"], variables)
        # Without --no-eval, Apptainer would pass the values of the variables through a shell.
        flags = ["--no-eval", f"--bind={mounts}", f"--pwd={Path.cwd()}", *["--nv"] * bool(gpus)]
        variables = {f"APPTAINERENV_{name}": value for name, value in variables.items()}
        return Launch(["apptainer", "exec", *flags, self.image, *command], [], variables)
