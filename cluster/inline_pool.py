"""Tasks one after another in this process, with no Ray."""

from functools import partial

from cluster.tasks import TaskQueue, Work


def run_inline(queue: TaskQueue, work: Work) -> None:
    while task := queue.take():
        queue.finish(task.id, work(task.payload, partial(queue.hear, task.id)).payload)
