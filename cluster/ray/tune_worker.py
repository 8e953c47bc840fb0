"""The Tune actor that runs one task after another in the same process."""

import queue
import threading
from typing import Any

from ray import tune

from cluster.common.tasks import Result, Work


class Worker(tune.Trainable):
    """Tasks run on a separate thread, so they never wait for the driver to collect their updates.

    All tasks share that one thread, because torch keeps the state of CUDA graphs per thread.
    """

    def setup(self, config: dict[str, Any], work: Work | None = None) -> None:
        assert work is not None
        self._work = work
        self._payloads: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[str | Result | BaseException] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._payloads.put(new_config["payload"])
        return True

    def _serve(self) -> None:
        while True:
            payload = self._payloads.get()
            try:
                self._messages.put(self._work(payload, self._messages.put))
            except BaseException as error:
                self._messages.put(error)

    def step(self) -> dict[str, Any]:
        """Return all waiting updates together, since each call costs the driver time, and any result."""
        updates: list[str] = []
        while not (updates and self._messages.empty()):
            message = self._messages.get()
            if isinstance(message, str):
                updates.append(message)
            elif isinstance(message, Result):
                if not message.worker_is_sound:
                    # Tune replaces an actor only if it raises.
                    self._messages.put(RuntimeError("this worker is replaced after a failure"))
                return {"updates": updates, "result": message.payload, "done": message.worker_is_sound}
            elif updates:
                self._messages.put(message)
                break
            else:
                raise RuntimeError(f"{type(message).__name__}: {message}") from message
        return {"updates": updates}
