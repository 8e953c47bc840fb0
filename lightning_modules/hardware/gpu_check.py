"""Whether the installed torch can use this machine's NVIDIA GPUs, and what to install if it cannot.

`torch.cuda.device_count()` also counts cards that torch cannot use, so only launching a kernel tells. A child
process runs this file to do that, which leaves the caller without a CUDA context on any card.
"""

import ctypes
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DRIVER_LIBRARY = "libcuda.so.1"
TIMEOUT_SECONDS = 240
USE_CPU = 'To use the CPU instead, set CUDA_VISIBLE_DEVICES="".'
# Constants of the CUDA driver API, from cuda.h.
CUDA_ERROR_NO_DEVICE = 100
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
# The first Linux driver of each major CUDA version. It runs every build of that major version.
FIRST_DRIVER = {12: 525, 13: 580}


class Card(NamedTuple):
    name: str
    capability: int
    """The compute capability as torch's `sm_` names write it: 86 is 8.6."""


class Build(NamedTuple):
    name: str
    cuda_major: int
    capabilities: range


# From the CUDA support matrix in PyTorch's RELEASE.md, in order of preference.
BUILDS = (
    Build("cu130", 13, range(75, 130)),
    Build("cu126", 12, range(50, 100)),
    Build("cu128", 12, range(75, 130)),
)


def gpu_problem() -> str | None:
    """Return a message that says why torch cannot use the visible NVIDIA GPUs, and how to fix that.

    Return None if a kernel runs on every visible card, or if this process has no NVIDIA GPU. The call takes
    a few seconds on a machine with a GPU, and creates no CUDA context in this process.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return _driver_problem(
            f"its library {DRIVER_LIBRARY} cannot be loaded. Add the library's folder to LD_LIBRARY_PATH "
            "(on GKE, /usr/local/nvidia/lib64)"
        )
    problem = _check_in_child()
    if problem and (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return _check_in_this_process()  # A card in exclusive mode refuses the child if this process has it.
    return problem


def _check_in_child() -> str | None:
    try:
        child = subprocess.run(
            [sys.executable, "-P", __file__], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return _driver_problem(f"a test kernel did not finish in {TIMEOUT_SECONDS} s. Check `nvidia-smi`")
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        return f"the test of this machine's GPUs crashed ({reason}). Check `nvidia-smi` and torch. {USE_CPU}"
    problem: str | None = json.loads(child.stdout.splitlines()[-1])
    return problem


def _check_in_this_process() -> str | None:
    driver = ctypes.CDLL(DRIVER_LIBRARY)
    if (status := driver.cuInit(0)) == CUDA_ERROR_NO_DEVICE:
        return None
    if status:
        return _driver_problem(f"it does not start (CUDA error {status}). Check `nvidia-smi`")
    version, count = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    driver.cuDeviceGetCount(ctypes.pointer(count))
    cards = [_read_card(driver, index) for index in range(count.value)]
    for index in range(len(cards)):
        try:
            _launch_kernel(index)
        except (RuntimeError, AssertionError) as error:  # A CPU-only build raises the second.
            return _explain(cards, index, version.value, str(error).strip().partition("\n")[0])
    return None


def _driver_problem(fault: str) -> str | None:
    # Login nodes often have the driver's library, or a stub of it, and no card.
    if not _has_device_files():
        return None
    return f"this machine has an NVIDIA GPU, but the driver is unusable: {fault}. {USE_CPU}"


def _has_device_files() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def _read_card(driver: ctypes.CDLL, index: int) -> Card:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.pointer(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.pointer(major), COMPUTE_CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.pointer(minor), COMPUTE_CAPABILITY_MINOR, device)
    return Card(name.value.decode(errors="replace"), 10 * major.value + minor.value)


def _launch_kernel(index: int) -> None:
    import torch

    # `item` waits for the card, so a failed launch raises here.
    torch.ones(8, device=f"cuda:{index}").sum().item()


def _explain(cards: list[Card], index: int, driver_version: int, error: str) -> str:
    """Say why the kernel failed on `cards[index]`. A `driver_version` of 12040 is CUDA 12.4."""
    import torch

    card, driver_major = cards[index], driver_version // 1000
    subject = f"torch {torch.__version__} cannot use GPU {index} ({card.name})"
    if torch.version.cuda is None:
        cause = "this build of torch has no CUDA support"
    elif int(torch.version.cuda.partition(".")[0]) > driver_major:
        cause = (
            f"the NVIDIA driver is too old. It supports CUDA {driver_major}.{driver_version % 1000 // 10}, "
            f"and this build of torch needs CUDA {torch.version.cuda}"
        )
    elif "no kernel image" in error:
        cause = f"this build of torch has no kernels for compute capability {card.capability / 10:.1f}"
    else:
        return (
            f"{subject}: a test kernel failed with '{error}'. Check the card with `nvidia-smi`, or leave it "
            f"out of CUDA_VISIBLE_DEVICES. {USE_CPU}"
        )
    return f"{subject}: {cause}. {_remedy(cards, driver_major)}\n{USE_CPU}"


def _remedy(cards: list[Card], driver_major: int) -> str:
    suitable = [build for build in BUILDS if all(card.capability in build.capabilities for card in cards)]
    if not suitable:
        return (
            "hazesweep knows no build of torch that supports every visible card. Look for one at "
            "pytorch.org/get-started, or choose cards with CUDA_VISIBLE_DEVICES."
        )
    build = next((each for each in suitable if each.cuda_major <= driver_major), suitable[0])
    action = "Install"
    if build.cuda_major > driver_major:
        action = f"Update the driver to version {FIRST_DRIVER[build.cuda_major]} or later, and install"
    python = shlex.quote(sys.executable)
    return (
        f"{action} the {build.name} build, with the selector at pytorch.org/get-started or with uv "
        f"(`pip install uv`):\n  uv pip install --python {python} --torch-backend={build.name} "
        "--reinstall-package torch --reinstall-package torchvision torch torchvision"
    )


if __name__ == "__main__":
    print(json.dumps(_check_in_this_process()))
