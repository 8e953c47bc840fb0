"""Telling an error that a worker raised from the worker's death. To Ray, both are a failed actor."""

import traceback
from collections.abc import Callable

from ray import cloudpickle

from cluster.common.tasks import Result, Work


class WorkError(Exception):
    """The work raised an error. The message is that error's traceback."""


class GuardedWork:
    """Unpickles `work` only when it first runs, because that imports modules, which may fail as well."""

    def __init__(self, work: Work) -> None:
        self._pickled: bytes = cloudpickle.dumps(work)
        self._work: Work | None = None

    def __call__(self, payload: str, send: Callable[[str], None]) -> Result:
        try:
            self._work = self._work or cloudpickle.loads(self._pickled)
            return self._work(payload, send)
        except Exception:
            raise WorkError(traceback.format_exc()) from None
