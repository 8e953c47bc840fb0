"""Intercepts global pooling in any network, including a plugin, so that tiles can share its result."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_modules.layers.whole_image import of_whole_image

_REDUCTIONS = {
    getattr(owner, name) for owner in (torch, Tensor) for name in ("mean", "amax", "amin", "std", "var")
}
_POOLS = {F.adaptive_avg_pool2d, F.adaptive_max_pool2d}


class SharedPooling(TorchFunctionMode):
    """Passes every statistic over height and width through `of_whole_image`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], Tensor) and args[0].ndim == 4:
            if func is F.group_norm:
                return _normalise(args[0], args[1], kwargs)
            if func is F.instance_norm and kwargs["use_input_stats"]:
                return _normalise(args[0], args[0].shape[1], kwargs)
            if func in _REDUCTIONS and _spans_image(_axes(args, kwargs)):
                return of_whole_image(func(*args, **kwargs))
            if func in _POOLS and (pooled := func(*args, **kwargs)).shape[2:] == (1, 1):
                return of_whole_image(pooled)
        return func(*args, **kwargs)


def _axes(args: Sequence[Any], kwargs: dict[str, Any]) -> object:
    """torch also takes NumPy's name for `dim`."""
    return args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))


def _spans_image(axes: object) -> bool:
    return axes is None or (isinstance(axes, Sequence) and {2, 3} <= {axis % 4 for axis in axes})


def _normalise(x: Tensor, groups: int, options: dict[str, Any]) -> Tensor:
    grouped = x.unflatten(1, (groups, -1))
    variance, mean = map(of_whole_image, torch.var_mean(grouped, (2, 3, 4), correction=0, keepdim=True))
    x = ((grouped - mean) * (variance + options["eps"]).rsqrt()).flatten(1, 2)
    if options["weight"] is not None:
        x = x * options["weight"][:, None, None]
    return x if options["bias"] is None else x + options["bias"][:, None, None]
