"""The Tune actor that runs one task after another in a warm process."""

import queue
import threading
from typing import Any

from ray import tune

from cluster.tasks import Work


class Worker(tune.Trainable):
    """Work runs on its own thread, so it never waits for the driver to collect its news.

    All tasks share that one thread, because torch keeps the state of CUDA graphs per thread.
    """

    def setup(self, config: dict[str, Any], work: Work | None = None) -> None:
        assert work is not None
        self._work = work
        self._payloads: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[dict[str, Any] | BaseException] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._payloads.put(new_config["payload"])
        return True

    def _serve(self) -> None:
        while True:
            self._run(self._payloads.get())

    def _run(self, payload: str) -> None:
        try:
            result = self._work(payload, lambda news: self._messages.put({"news": news}))
            self._messages.put({"result": result.payload, "done": result.worker_is_sound})
            if not result.worker_is_sound:
                # Tune replaces an actor only if it raises.
                self._messages.put(RuntimeError("retired after a failure"))
        except BaseException as error:
            self._messages.put(error)

    def step(self) -> dict[str, Any]:
        message = self._messages.get()
        if isinstance(message, BaseException):
            raise RuntimeError(f"{type(message).__name__}: {message}") from message
        return message
