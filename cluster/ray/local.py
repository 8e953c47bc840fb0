"""A private Ray on this machine. It listens only on loopback, needs a token and makes no outbound calls."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.common.environment import environment
from cluster.common.errors import ClusterError
from cluster.ray.internals import loopback_ray
from cluster.ray.privacy import OBJECT_STORE_BYTES, private_folder, private_variables

# The process has one token for life, because Ray's C++ side keeps the first that it reads.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[Path]:
    """Start Ray with `cpus` and `gpus`, and yield its temporary folder. On exit, stop only this Ray."""
    with environment(private_variables(_TOKEN, one_machine=True)), private_folder() as scratch:
        import ray

        if ray.is_initialized():
            raise ClusterError(
                "this process is already connected to a Ray cluster. Call ray.shutdown() first."
            )
        with loopback_ray(
            scratch,
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.CRITICAL,
            log_to_driver=False,
        ):
            yield Path(scratch)
