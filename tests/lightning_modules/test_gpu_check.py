"""The NVIDIA driver and the kernel launch are stand-ins that give the answers of real machines."""

import json
import subprocess
from types import SimpleNamespace

import pytest
import torch

from lightning_modules.hardware import gpu_check
from lightning_modules.hardware.gpu_check import gpu_problem

K80, V100, A100, B200 = ("K80", 3, 7), ("V100", 7, 0), ("A100", 8, 0), ("B200", 10, 0)
TOO_OLD = RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")
NO_KERNEL = RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for")
NO_CUDA = AssertionError("Torch not compiled with CUDA enabled")


@pytest.fixture
def machine(monkeypatch):
    def build(cards, driver=13000, torch_cuda="13.0", errors=(), status=0, device_files=True):
        def answer(pointer, value):
            pointer[0] = value

        def launch(index):
            launched.append(index)
            if index < len(errors) and errors[index]:
                raise errors[index]

        def child(command, **options):
            return subprocess.CompletedProcess(command, 0, json.dumps(gpu_check._check_in_this_process()), "")

        launched = []
        library = SimpleNamespace(
            cuInit=lambda flags: status,
            cuDriverGetVersion=lambda out: answer(out, driver),
            cuDeviceGetCount=lambda out: answer(out, len(cards)),
            cuDeviceGet=answer,
            cuDeviceGetName=lambda out, _, device: setattr(out, "value", cards[device.value][0].encode()),
            cuDeviceGetAttribute=lambda out, key, device: answer(
                out, cards[device.value][{75: 1, 76: 2}[key]]
            ),
        )
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(gpu_check.ctypes, "CDLL", lambda name: library)
        monkeypatch.setattr(gpu_check, "_launch_kernel", launch)
        monkeypatch.setattr(gpu_check, "_has_device_files", lambda: device_files)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(subprocess, "run", child)
        return launched

    return build


def test_a_kernel_is_launched_on_every_card(machine):
    launched = machine([A100] * 3)
    assert gpu_problem() is None
    assert launched == [0, 1, 2]


@pytest.mark.parametrize(
    ("cards", "driver", "torch_cuda", "errors", "cause", "build"),
    [
        ([A100], 12040, "13.0", [TOO_OLD], "too old. It supports CUDA 12.4", "cu126"),
        ([B200], 12080, "13.0", [TOO_OLD], "too old", "cu128"),
        ([A100], 11080, "13.0", [TOO_OLD], "Update the driver to version 580", "cu130"),
        ([V100], 11040, "12.6", [TOO_OLD], "Update the driver to version 525", "cu126"),
        ([A100, V100], 13000, "13.0", [None, NO_KERNEL], "GPU 1 (V100): this build", "cu126"),
        ([B200], 13000, "12.6", [NO_KERNEL], "no kernels for compute capability 10.0", "cu130"),
        ([A100], 13010, None, [NO_CUDA], "no CUDA support", "cu130"),
        ([K80], 11040, "13.0", [TOO_OLD], "knows no build", None),
        ([V100, B200], 13000, "13.0", [NO_KERNEL], "choose cards with CUDA_VISIBLE_DEVICES", None),
        ([A100], 13000, "13.0", [RuntimeError("CUDA error: out of memory")], "out of memory", None),
    ],
)
def test_the_message_names_the_cause_and_a_build_that_works(
    machine, cards, driver, torch_cuda, errors, cause, build
):
    machine(cards, driver, torch_cuda, errors)
    message = gpu_problem()
    assert cause in message
    assert f"--torch-backend={build} " in message if build else "uv pip" not in message


def test_the_builds_agree_with_the_table_in_torch():
    releases = getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", {})
    ours = {build.name: build.capabilities for build in gpu_check.BUILDS}
    compared = [(ours.get("cu" + cuda.replace(".", "")), each["x86_64"]) for cuda, each in releases.items()]
    if not (compared := [pair for pair in compared if pair[0]]):
        pytest.skip("This torch lists none of these builds.")
    for capabilities, compiled in compared:
        assert capabilities == range(min(compiled), max(compiled) // 10 * 10 + 10)


def test_hidden_cards_are_no_problem(machine, monkeypatch):
    launched = machine([V100], errors=[NO_KERNEL])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_problem() is None
    assert not launched


@pytest.mark.parametrize(
    ("status", "device_files", "reported"), [(100, True, False), (34, False, False), (803, True, True)]
)
def test_a_driver_that_does_not_start_matters_only_with_a_card(machine, status, device_files, reported):
    machine([], status=status, device_files=device_files)
    assert (f"CUDA error {status}" in (gpu_problem() or "")) == reported


@pytest.mark.parametrize("device_files", [False, True])
def test_a_missing_driver_library_matters_only_with_a_card(monkeypatch, device_files):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_check, "DRIVER_LIBRARY", "libabsent.so.1")
    monkeypatch.setattr(gpu_check, "_has_device_files", lambda: device_files)
    assert ("LD_LIBRARY_PATH" in (gpu_problem() or "")) == device_files


@pytest.mark.parametrize(
    ("status", "printed", "expected"),
    [(0, 'noise\n"too old"\n', "too old"), (-11, "", "crashed (exit status -11)")],
)
def test_the_kernels_run_in_a_child_process(machine, monkeypatch, status, printed, expected):
    launched = machine([A100])
    monkeypatch.setattr(
        subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], status, printed, "")
    )
    assert expected in gpu_problem()
    assert not launched


def test_a_card_that_this_process_holds_exclusively_is_no_problem(machine, monkeypatch):
    machine([A100])
    monkeypatch.setattr(gpu_check, "_check_in_child", lambda: "CUDA-capable device(s) is/are busy")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert gpu_problem() is None
