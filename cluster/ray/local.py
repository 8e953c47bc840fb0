"""A private Ray on this machine: loopback only, behind a token, and calling nobody."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from cluster.common.environment import environment
from cluster.common.errors import ClusterError
from cluster.ray.privacy import OBJECT_STORE_BYTES, no_probes, private_folder, private_variables

# One for the life of the process: Ray's C++ side keeps the first token that it reads.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int, gpus: int) -> Iterator[Path]:
    """Start Ray, yield a scratch folder that goes when it does, and stop only what was started."""
    with environment(private_variables(_TOKEN, one_machine=True)), private_folder() as scratch:
        import ray
        from ray._private.authentication_test_utils import reset_auth_token_state

        if ray.is_initialized():
            raise ClusterError("this process is already connected to a Ray. Call ray.shutdown() first.")
        # Both of these were read when Ray was imported, which a notebook may have done long ago.
        reset_auth_token_state()
        loopback_only = mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        with loopback_only, no_probes():
            try:
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                    _temp_dir=scratch,
                )
                yield Path(scratch)
            finally:
                ray.shutdown()
