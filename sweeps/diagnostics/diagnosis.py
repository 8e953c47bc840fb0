"""The results of `doctor`."""

from typing import Literal

from pydantic import BaseModel

from lightning_modules.jobs.schema import Options


class Check(BaseModel):
    name: str
    passed: bool
    detail: str


class SpeedOptions(BaseModel):
    precision: Literal["float32", "bfloat16"] = "float32"
    cuda_graph: bool = False
    compile: bool = False
    trials_per_card: int = 1

    def __str__(self) -> str:
        shared = [f"{self.trials_per_card} trials on a card"] * (self.trials_per_card > 1)
        return ", ".join(
            [self.precision, *["CUDA graph"] * self.cuda_graph, *["compile"] * self.compile, *shared]
        )


class Timing(BaseModel):
    options: SpeedOptions
    steps_per_second: float | None = None
    """The total for all trials on the GPU. This and the next two fields are None if the run failed."""
    startup_seconds: float | None = None
    """The time that a trial takes besides its steps, which is mostly compilation."""
    difference: float | None = None
    """The largest difference in dB between an image's PSNR and its PSNR in eager float32."""
    problem: str = ""
    """Why these options cannot be recommended, if they cannot."""


class Diagnosis(BaseModel):
    passed: bool
    """Whether every check passed. A speed option that fails is only left out of `settings`."""
    checks: list[Check]
    timed: str
    """The model, crop and batch that the timings are for."""
    timings: list[Timing]
    settings: Options
    """The fastest options whose results agree, as sections of a sweep file."""
    machine: dict[str, str]
    """Versions and GPUs, for a bug report."""
