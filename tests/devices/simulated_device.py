"""A second device that computes real values on the CPU, is as strict as a GPU, and notes every wait.

It refuses tensors from two devices and `.numpy()`. `waits` lists each operation that would make the host
wait for a GPU: reading a value, an output whose shape depends on values, and a copy that is not both
non-blocking and from pinned memory. Registering a device lasts for the whole process and uses experimental
parts of torch, so these tests run apart from the others.
"""

import re
import traceback
import weakref
from contextlib import nullcontext

import torch
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from lightning_modules.hardware import devices
from tests.devices.gpu_only_operations import GPU_ONLY

NAME = "sim"
aten = torch.ops.aten
waits = []
_pinned = weakref.WeakSet()
# gloo hands DDP its results as the CPU tensors inside ours. Those are device memory all the same.
_reduced = weakref.WeakSet()
_autocast = torch.library.Library("_", "IMPL", "AutocastPrivateUse1")
_AUTOCAST = (torch.conv2d, torch.conv_transpose2d, torch.nn.functional.linear)
_PLUMBING = re.compile(r"simulated_device|/torch/(_dynamo|_compile|_ops|utils|overrides)")
_DATA_DEPENDENT = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_INDEXING = (
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
)


class Card(_DummyBackendModule):
    """What `torch.cuda` is to a GPU. A result of over `largest_tensor` bytes runs out of memory."""

    largest_tensor = float("inf")
    fraction = 1.0

    def mem_get_info(self, device=None):
        return 16 * 2**30, 16 * 2**30

    def set_per_process_memory_fraction(self, fraction, device=None):
        self.fraction = fraction

    def synchronize(self, device=None):
        _note_wait("synchronize")

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def empty_cache(self):
        pass

    def set_device(self, device):
        pass


card = Card()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.cpu_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __reduce_ex__(self, protocol):
        """A saved GPU tensor is a plain one, which loads with `weights_only`."""
        return self.cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"DeviceTensor({self.cpu_values})"

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.cpu_values.untyped_storage()


class _Operations(TorchDispatchMode):
    """Also catches what has no device tensor among its inputs, such as `.to(device)` and `torch.zeros`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


class _Functions(TorchFunctionMode):
    """Does autocast, and shows the copies that torch would make from Python values below the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in _AUTOCAST and torch.is_autocast_enabled(NAME):
            dtype = torch.get_autocast_dtype(NAME)
            args = [each.to(dtype) if isinstance(each, torch.Tensor) else each for each in args]
        if function is torch.Tensor.new_tensor and isinstance(args[0], DeviceTensor):
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith(NAME):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if function is torch.Tensor.__getitem__ and isinstance(args[0], DeviceTensor):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(part, list) for part in parts):
                args = (
                    args[0],
                    tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts),
                )
        return function(*args, **kwargs)


def _note_wait(what):
    frames = [frame for frame in traceback.extract_stack() if not _PLUMBING.search(frame.filename)]
    waits.append(f"{what} at {frames[-1].filename}:{frames[-1].lineno}" if frames else f"{what} in C++")


def _would_wait(operation, args, kwargs, is_on_device, ends_on_device):
    if operation in (aten._to_copy.default, aten.copy_.default):
        is_copy = operation is aten.copy_.default
        source = args[1] if is_copy else args[0]
        to_device = isinstance(args[0], DeviceTensor) if is_copy else ends_on_device
        if isinstance(source, DeviceTensor) or source.untyped_storage() in _reduced:
            return not to_device
        non_blocking = args[2] if len(args) > 2 else kwargs.get("non_blocking")
        return bool(source.dim() or not is_copy) and not (
            non_blocking and source.untyped_storage() in _pinned
        )
    if operation in _INDEXING:
        indices = [each for each in args[1] if each is not None]
        return any(each.dtype == torch.bool or not isinstance(each, DeviceTensor) for each in indices)
    return is_on_device and any(tag in _DATA_DEPENDENT for tag in operation.tags)


def _dispatch(operation, args, kwargs):
    if operation is aten.is_pinned.default:
        return args[0].untyped_storage() in _pinned
    if operation is aten._pin_memory.default or kwargs.get("pin_memory"):
        is_copy = operation is aten._pin_memory.default
        result = args[0].clone() if is_copy else operation(*args, **kwargs | {"pin_memory": False})
        _pinned.add(result.untyped_storage())
        return result
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    wrappers = {id(each.cpu_values): each for each in tensors if isinstance(each, DeviceTensor)}
    target = kwargs.get("device")
    ends_on_device = bool(wrappers) if target is None else target.type == NAME
    if not wrappers and not ends_on_device:
        return operation(*args, **kwargs)
    if _would_wait(operation, args, kwargs, bool(wrappers), ends_on_device):
        _note_wait(operation)
    if operation.namespace == "c10d":
        _reduced.update(each.untyped_storage() for each in wrappers.values())
    on_host = any(each.dim() and not isinstance(each, DeviceTensor) for each in tensors)
    may_mix = operation is aten.copy_.default or (
        operation in _INDEXING and isinstance(args[0], DeviceTensor)
    )
    if wrappers and on_host and not may_mix:
        raise RuntimeError(f"{operation} got tensors on two devices")
    args, kwargs = tree_map(lambda each: getattr(each, "cpu_values", each), (args, kwargs))
    if ends_on_device and target is not None:
        kwargs["device"] = torch.device("cpu")
    result = GPU_ONLY.get(operation, operation)(*args, **kwargs)
    if operation is aten.copy_.default and not isinstance(tensors[0], DeviceTensor):
        return result

    def wrap(each):
        if not (ends_on_device and isinstance(each, torch.Tensor)):
            return each
        if each.nbytes > card.largest_tensor:
            raise RuntimeError("CUDA error: out of memory")
        return wrappers[id(each)] if id(each) in wrappers else DeviceTensor(each)

    return tree_map(wrap, result)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        assert device.type == NAME

    @staticmethod
    def parse_devices(indices):
        return indices

    @staticmethod
    def get_parallel_devices(indices):
        return [torch.device(NAME, index) for index in indices]

    @staticmethod
    def name():
        return NAME


def install():
    """Make the simulated device this process's GPU, for torch, Lightning and hazesweep."""
    _setup_privateuseone_for_python_backend(NAME, card)
    AcceleratorRegistry.register(NAME, _Accelerator)
    devices.GPU = NAME
    _autocast.fallback(torch.library.fallthrough_kernel)
    # Lightning builds DDP on a CUDA stream whenever it gives DDP a device.
    torch.cuda.Stream, torch.cuda.stream = object, nullcontext
    _Operations().__enter__()
    _Functions().__enter__()
