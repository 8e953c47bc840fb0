"""Distinguishes a fault of the machine or the storage, which any trial would hit, from a trial's crash."""

import errno
import os
import re
import traceback

from data_shards.errors import StorageError
from lightning_modules.jobs.schema import RuntimeConfig

_SYSTEM_REMEDIES = {
    (errno.ENOSPC, errno.EDQUOT, errno.EFBIG): "Free some space, or raise the quota.",
    (errno.EROFS, errno.EIO, errno.ESTALE, errno.ENOTCONN): "Check the disk and how it is mounted.",
    (errno.EMFILE, errno.ENFILE): "Raise the limit on open files with `ulimit -n`.",
}
_REMEDIES = {
    **{os.strerror(number): remedy for numbers, remedy in _SYSTEM_REMEDIES.items() for number in numbers},
    "insufficient shared memory|out of shared memory": "Enlarge /dev/shm, or set `loader_workers: 0`.",
    "uncorrectable (ECC|NVLink) error|busy or unavailable|No CUDA GPUs are available|driver version is "
    "insufficient|CUDA unknown error|driver initialization failed": "Check the GPU with `nvidia-smi`.",
}
"""Remedies by a pattern in the error's text, since DataLoader workers and libraries keep only the text."""


def environment_fault(error: BaseException, runtime: RuntimeConfig) -> str | None:
    """Return the cause and its remedy if `error` is not the trial's fault, and otherwise None.

    Chained errors are checked too, because `torch.save` turns a full disk into a `RuntimeError`.
    """
    each: BaseException | None = error
    while each is not None:
        if isinstance(each, StorageError):
            # A loader worker puts its traceback in front of the message.
            return str(each).rpartition(f"{StorageError.__name__}: ")[2].strip()
        lines = "".join(traceback.format_exception_only(each)).splitlines()
        for pattern, remedy in _REMEDIES.items():
            if found := [line for line in lines if re.search(pattern, line)]:
                return f"{found[-1].rstrip('.')}. {remedy}"
        if isinstance(each, OSError) and str(each.filename).startswith(f"{runtime.checkpoints.parent}/"):
            return f"{each.filename}: {each.strerror}. Check that the run folder is there and is writable."
        each = each.__cause__ or each.__context__
    return None
