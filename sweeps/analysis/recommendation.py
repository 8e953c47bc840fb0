"""What `recommend` returns: a mixture, its gains over the baselines, and the most that it can cost."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, Field

from lightning_modules.jobs.schema import Options
from sweeps.analysis.agreement import Agreement
from sweeps.analysis.mixture_estimate import candidates
from sweeps.config.simplex import Floats, MixtureRegion

NEAREST_TO_EQUAL = "nearest to equal"
"""The baseline for a table whose mixtures do not cover equal weights."""
# What each baseline is called, and what it is called once a simplex's bounds have moved it.
BASELINE_NAMES = {
    "equal": ("equal weights", "nearest allowed mixture"),
    "natural": ("natural weights", "nearest allowed to natural"),
    "best single": ("best single source", "best source within the bounds"),
    NEAREST_TO_EQUAL: ("nearest covered mixture",),
}


class Margin(BaseModel):
    """The gain over a baseline, with its 95% interval where the noise is known."""

    ratio: str
    margin: float
    low: float | None = None
    high: float | None = None
    moved: bool = Field(default=False, exclude=True)
    """Whether the simplex's bounds exclude the baseline, so that the nearest allowed mixture replaced it."""


class SourceEffect(BaseModel):
    score: float
    gain: float | None
    """The gain over the `equal` baseline."""
    gives_up: float
    """The loss against the mixture that is best for this source."""


class Recommendation(BaseModel):
    mixture: dict[str, float]
    ratio: str
    decided: bool
    """Whether `at_risk` is within `tolerance`. It does not claim that no other mixture is as good."""
    at_risk: float | None
    """A 95% bound on how far the mixture is behind the best allowed one. None if the noise is unknown."""
    tolerance: float
    sentence: str = ""
    warning: str = ""
    """The start of `sentence`, if a no-reference objective chose a model worse than the hazy input."""
    agreement: dict[str, Agreement] = {}
    """How a no-reference objective agreed with PSNR on each paired source."""
    objective: str
    trial: str | None = None
    """None, like `model`, if the mixture comes from a fit and has not been trained in full."""
    model: str | None = None
    """A checkpoint that was trained on the mixture."""
    score: float
    params: Options = {}
    margins: dict[str, Margin | None] = {}
    """The gains over the baselines `equal`, `natural` and `best single`. None where one is unknown."""
    scenes: dict[str, int] = {}
    """How many different validation scenes of each source were scored."""
    runs: float | None = None
    """All the steps that the sweep took, in full training runs."""
    as_good: list[str] = []
    """The other mixtures that were tried and are as good."""
    as_good_within: float | None = None
    """A mixture counts as being as good if the fit expects it to lose no more than this."""
    range: dict[str, tuple[float, float]] = {}
    """Each source's lowest and highest share among the mixtures that are as good. Shares from different
    ranges do not always combine into one of them."""
    sources: dict[str, SourceEffect] = {}
    to_decide: str = ""
    sweep_file: str | None = None
    notes: list[str] = []
    predicted: list[float] | None = None

    def baseline_name(self, key: str) -> str:
        """The name to show for the baseline that has this `key` in `margins`."""
        margin = self.margins.get(key)
        return BASELINE_NAMES[key][bool(margin and margin.moved)]

    def find_as_good(self, predict: Callable[[Floats], Floats], region: MixtureRegion) -> None:
        """Set `as_good_within` and `range`. A baseline that the mixture clearly beats is never as good."""
        beaten = [each.margin / 2 for each in self.margins.values() if each and each.low and each.low > 0]
        self.as_good_within = min([self.tolerance, *beaten])
        chosen = np.array(list(self.mixture.values()))
        ends = candidates(region, chosen)
        points = np.vstack([chosen, *(chosen + share * (ends - chosen) for share in np.linspace(0.1, 1, 10))])
        expected = predict(points)
        self.set_range(points[expected >= expected[0] - self.as_good_within])

    def set_range(self, mixtures: Floats) -> None:
        ends = zip(mixtures.min(0).round(3).tolist(), mixtures.max(0).round(3).tolist(), strict=True)
        self.range = dict(zip(self.mixture, ends, strict=True))

    def describe(self, named: str, unit: str, best: str = "the best mixture") -> str:
        """The answer in two sentences. `named` says which mixture it is, and `unit` follows each score."""
        key = NEAREST_TO_EQUAL if NEAREST_TO_EQUAL in self.margins else "equal"
        facts = []
        if (gain := self.margins.get(key)) and gain.ratio != self.ratio:
            over = self.baseline_name(key)
            over = f"the {over}, {gain.ratio}" if gain.moved or key != "equal" else over
            interval = "" if gain.low is None else f" ({gain.low:z.2g} to {gain.high:z.2g})"
            facts.append(f"gains {gain.margin:z.2g}{unit} over {over}{interval}")
        if self.at_risk is None:
            facts.append("has the best score so far, but the noise is not known")
        else:
            facts.append(f"is at most {self.at_risk:.2g}{unit} behind {best}")
        return f"Train on {named}. It {', and '.join(facts)}."
