"""Exports a dehazer to ONNX with dynamic batch, height and width, and checks it in ONNX Runtime.

The graph is traced, because `torch.export` takes minutes on the larger networks and its size guards refuse
some others. Tracing silently freezes Python branches, so the graph is checked at other sizes.
"""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import skimage.data
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from data_shards.errors import InputError, first_line
from lightning_modules.dehazer import Dehazer

OPSET = 18
TOLERANCE = 1e-4
INPUT, OUTPUT = "hazy", "dehazed"
_TRACED_SHAPE = (1, 67, 83)
CHECKED_SHAPES = ((1, 45, 71), (2, 131, 97), (1, 64, 64))
"""The batch, height and width of each check. The round size catches networks that pad only if needed."""


def checked_graph(dehazer: Dehazer) -> tuple[bytes, float]:
    """Return the ONNX graph and its largest difference from PyTorch, or raise `InputError` if it fails."""
    for part in dehazer.modules():
        if isinstance(part, Dehazer) and part.why_not_onnx:
            remedy = "" if part is dehazer else ". Take it out with --set, as in --set before=none"
            raise InputError(part.why_not_onnx + remedy)
    network = _Clamped(dehazer).eval()
    try:
        graph = _traced(network)
        differences = _differences(network, graph)
    except InputError:
        raise
    except Exception as error:  # The exporter, the runtime and a user's code share no narrower base class.
        cause = first_line(error).partition("[Caused by")[0].strip().rstrip(".")
        raise InputError(f"it cannot be exported with dynamic height and width ({cause:.300})") from None
    for (_, height, width), difference in zip(CHECKED_SHAPES, differences, strict=True):
        if not difference <= TOLERANCE:
            raise InputError(
                f"at {width}x{height} ONNX Runtime differs from PyTorch by {difference:.2g}, over the limit "
                f"of {TOLERANCE:g}. A common cause is an `if`, `int()` or `.item()` on sizes or pixels"
            )
    return graph, max(differences)


class _Clamped(nn.Module):
    def __init__(self, dehazer: Dehazer) -> None:
        super().__init__()
        self.dehazer = dehazer

    def forward(self, hazy: Tensor) -> Tensor:
        with _FreeSizes():
            output: Tensor = self.dehazer(hazy)
        return output.clamp(0, 1)


class _FreeSizes(TorchFunctionMode):
    """Replaces `unflatten`, whose export would freeze the traced sizes."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.unflatten, torch.unflatten):
            return _unflatten(*args, **kwargs or {})
        return func(*args, **kwargs or {})


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _traced(network: nn.Module) -> bytes:
    file: Any = io.BytesIO()
    axes = {0: "batch", 2: "height", 3: "width"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network,
            (hazy_probe(*_TRACED_SHAPE),),
            file,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: axes, OUTPUT: axes},
            opset_version=OPSET,
            dynamo=False,
        )
    return bytes(file.getvalue())


@torch.no_grad()
def _differences(network: nn.Module, graph: bytes) -> list[float]:
    # ONNX Runtime reports to Microsoft from the moment it starts, unless this is set by then.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    differences = []
    for shape in CHECKED_SHAPES:
        hazy = hazy_probe(*shape)
        exported = torch.from_numpy(session.run([OUTPUT], {INPUT: hazy.numpy()})[0])
        differences.append((exported - network(hazy)).abs().max().item())
    return differences


def hazy_probe(batch: int, height: int, width: int) -> Tensor:
    """Return a test photo under haze that thickens towards the top and from image to image."""
    photo = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    clear = F.interpolate(photo, (height, width), mode="area")
    transmission = torch.linspace(0.4, 0.8, height)[:, None] / torch.arange(1, batch + 1)[:, None, None, None]
    return (torch.lerp(torch.tensor(0.9), clear, transmission) * 255).round().contiguous() / 255
