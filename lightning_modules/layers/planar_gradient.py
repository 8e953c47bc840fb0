"""A convolution whose weight gradient is taken in the memory layout that suits it."""

from typing import Any

import torch
from torch import Tensor, nn

# From about here, oneDNN's channels-last weight gradient is up to four times as slow as its planar one.
# Its forward pass and input gradient are twice as fast, so the activations stay as they are.
_FEWEST_CHANNELS = 32
_FEWEST_PIXELS = 128 * 128


class Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if self._gains(x):
            output: Tensor = _Convolution.apply(x, self.weight, self.bias, self.padding)
            return output
        return super().forward(x)

    def _gains(self, x: Tensor) -> bool:
        return (
            torch.is_grad_enabled()
            and not torch.compiler.is_compiling()
            and x.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and (self.kernel_size, self.stride, self.dilation, self.groups) == ((3, 3), (1, 1), (1, 1), 1)
            and self.padding_mode == "zeros"
            and min(self.in_channels, self.out_channels) >= _FEWEST_CHANNELS
            and x.shape[-2] * x.shape[-1] >= _FEWEST_PIXELS
        )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
        context.save_for_backward(x, weight)
        context.padding = padding
        return torch.conv2d(x, weight, bias, padding=padding)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padding = context.saved_tensors, context.padding
        of_x, of_weight, of_bias, _ = context.needs_input_grad

        def backward(gradient: Tensor, x: Tensor, wanted: list[bool]) -> Any:
            return torch.ops.aten.convolution_backward(
                gradient, x, weight, [len(weight)], [1, 1], padding, [1, 1], False, [0, 0], 1, wanted
            )

        x_gradient = backward(gradient, x, [of_x, False, False])[0]
        _, of_weight, of_bias = backward(gradient.contiguous(), x.contiguous(), [False, of_weight, of_bias])
        return x_gradient, of_weight, of_bias, None
