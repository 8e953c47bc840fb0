"""The pool on a real local Ray. Each case is a script, since Ray leaves its mark on a process."""

import importlib
import json
import os
import pickle
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("isolated_network")

POOL = """
import json, os, subprocess, sys, threading
from cluster.ray.local import local_ray
from cluster.common.tasks import Result, Task

class Queue:
    def __init__(self, payloads):
        self.waiting, self.events = [Task(str(n), payload) for n, payload in enumerate(payloads)], []
    def take(self):
        return self.waiting.pop(0) if self.waiting else None
    def on_update(self, task, news): self.events.append(["news", task, news])
    def finish(self, task, result): self.events.append(["result", task, result])
    def on_worker_lost(self, task, reason): self.events.append(["lost", task, reason])

def work(payload, send):
    send(payload)
    if payload == "die":
        os._exit(1)
    if payload == "raise":
        import absent_module
    place = f"{os.getpid()} {threading.get_native_id()} {os.environ['HOME']}"
    return Result(place, worker_is_sound=payload != "spoil")
"""


def run_script(body, **variables):
    script = POOL + textwrap.dedent(body)
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | variables
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def is_import_error(reason):
    """Whether the reason for a lost worker is the plain traceback of an import of `absent_module`."""
    lines = reason.strip().splitlines()
    error = "ModuleNotFoundError: No module named 'absent_module'"
    return (lines[0], lines[-1]) == ("Traceback (most recent call last):", error)


def test_a_worker_stays_warm_on_one_thread_until_it_fails_and_the_pool_goes_on(tmp_path):
    # Ray is imported first, as in a notebook, and the temporary folder is too long for a socket's path.
    (long := tmp_path / ("x" * 80)).mkdir()
    events = run_script(
        """
        import ray
        from cluster.ray.tune_pool import run_with_tune
        queue = Queue(["a", "b", "spoil", "c", "die", "d", "raise"])
        with local_ray(1, 0) as scratch:
            run_with_tune(queue, work, 1, {"cpu": 1}, scratch)
            assert scratch.parent.stat().st_mode & 0o777 == 0o700 and list(scratch.glob("session_*"))
        assert not scratch.parent.exists() and "RAY_AUTH_TOKEN" not in os.environ
        print(json.dumps(queue.events))
        """,
        TMPDIR=str(long),
    )
    results = {task: text for kind, task, text in events if kind == "result"}
    lost = {task: text for kind, task, text in events if kind == "lost"}
    assert {task: is_import_error(text) for task, text in lost.items()} == {"4": False, "6": True}
    assert results["0"] == results["1"] == results["2"]
    assert len({results["2"], results["3"], results["5"]}) == 3
    assert results["0"].endswith(f" {os.environ['HOME']}")
    assert events[0] == ["news", "0", "a"]


def test_a_client_without_the_token_is_refused_and_ray_can_start_again():
    answers = run_script(
        """
        answers = []
        for token in ("wrong", None):
            with local_ray(1, 0):
                import ray
                address = ray.get_runtime_context().gcs_address
                ask = f"import ray._raylet as r; r.GcsClient(address={address!r}).internal_kv_get(b'x')"
                variables = os.environ | {"RAY_AUTH_TOKEN": token or os.environ["RAY_AUTH_TOKEN"]}
                command = [sys.executable, "-c", ask]
                client = subprocess.run(command, env=variables, capture_output=True, text=True)
                answers.append([client.returncode, client.stderr])
        print(json.dumps(answers))
        """
    )
    assert [status != 0 for status, _ in answers] == [True, False]
    assert "authentication" in answers[0][1].lower()


def test_shares_of_a_card_run_side_by_side_and_a_dead_one_is_replaced_amid_short_tasks():
    workers = run_script(
        """
        import time
        from cluster.ray.tune_pool import run_with_tune

        def brief(payload, send):
            if payload == "die":
                os._exit(1)
            time.sleep(0.2)
            return Result(f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']}")

        class UntilThreeWorkers(Queue):
            deaths, workers = ["die"], set()
            def finish(self, task, result): self.workers.add(result)
            def take(self):
                if len(self.workers) < 3 and (task := super().take()):
                    is_due = self.deaths and len(self.workers) == 2
                    return Task(task.id, self.deaths.pop()) if is_due else task

        with local_ray(2, 1) as scratch:
            run_with_tune(queue := UntilThreeWorkers("a" * 1000), brief, 2, {"cpu": 1, "gpu": 0.5}, scratch)
        print(json.dumps(list(queue.workers)))
        """,
        CUDA_VISIBLE_DEVICES="3",
    )
    assert [worker.split()[1] for worker in workers] == ["3"] * 3


def test_fractional_tasks_spread_over_the_cards_and_a_frozen_one_is_killed_and_replaced_on_its_card():
    cards, lost = run_script(
        """
        import signal, time
        from cluster.ray.tune_pool import run_with_tune

        def hold(payload, send):
            send(f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']}")
            time.sleep(600)

        queue = Queue("abcde")
        def overdue():
            heard = {task: text.split() for kind, task, text in queue.events if kind == "news"}
            if len(heard) == 5:
                raise InterruptedError({task: card for task, (_, card) in heard.items()})
            if len(heard) < 4 or len(queue.events) > 4:
                return []
            os.kill(int(heard["1"][0]), signal.SIGSTOP)
            queue.events.append(["frozen", "1", ""])
            return ["1"]

        try:
            with local_ray(4, 3) as scratch:
                run_with_tune(queue, hold, 4, {"cpu": 1, "gpu": 0.25}, scratch, overdue=overdue)
        except InterruptedError as end:
            print(json.dumps([end.args[0], [task for kind, task, _ in queue.events if kind == "lost"]]))
        """,
        CUDA_VISIBLE_DEVICES="0,1,2",
    )
    assert sorted(cards[task] for task in "012") == ["0", "1", "2"]
    assert (lost, cards["4"]) == (["1"], cards["1"])


def test_ranks_stay_warm_and_after_one_fails_or_dies_the_next_task_gets_their_room():
    # There is room for exactly one group, so a reservation that was left behind would stall the pool.
    events = run_script(
        """
        from cluster.ray.tune_pool import run_with_tune

        def share(payload, send):
            from torch import distributed
            if distributed.get_rank() == 1 and payload == "die":
                os._exit(1)
            if distributed.get_rank() == 1 and payload == "spoil":
                return Result("out of memory", worker_is_sound=False)
            if distributed.get_rank() == 1 and payload == "raise":
                import absent_module
            processes = [None, None]
            try:
                distributed.all_gather_object(processes, os.getpid())
            except RuntimeError:
                return Result("lost its neighbour", worker_is_sound=False)
            return Result(json.dumps(processes))

        queue = Queue(["a", "b", "spoil", "die", "c", "raise"])
        with local_ray(2, 0) as scratch:
            run_with_tune(queue, share, 1, {"cpu": 2}, scratch, workers=2)
        print(json.dumps(queue.events))
        """
    )
    assert [kind for kind, _, _ in events] == ["result", "result", "result", "lost", "result", "lost"]
    first, second, spoilt, died, last, raised = (text for _, _, text in events)
    assert (is_import_error(died), is_import_error(raised)) == (False, True)
    assert (second, spoilt) == (first, "out of memory")
    assert len({*json.loads(first), *json.loads(last)}) == 4


def test_work_that_cannot_be_imported_in_the_worker_raises_its_own_traceback(tmp_path, monkeypatch):
    from cluster.ray.guarded_work import GuardedWork, WorkError

    (source := tmp_path / "absent_module.py").write_text("def work(payload, send): ...")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(source.parent)
        sent = pickle.dumps(GuardedWork(importlib.import_module(source.stem).work))
    del sys.modules[source.stem]
    with pytest.raises(WorkError) as raised:
        pickle.loads(sent)("", print)
    assert is_import_error(str(raised.value))
