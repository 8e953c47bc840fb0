"""Operations that torch has only for accelerators, from their definitions, for the simulated device."""

import torch

aten = torch.ops.aten


def _per_channel(values, like):
    return values.reshape(1, -1, *[1] * (like.dim() - 2))


def _other_axes(x):
    return [0, *range(2, x.dim())]


def _stats(x, eps):
    variance, mean = torch.var_mean(x.float(), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(x, means, inverse_deviations, running_mean, running_variance, momentum, eps, counts):
    total = counts.sum()
    weights = counts[:, None] / total
    mean = (weights * means).sum(0)
    variance = (weights * (inverse_deviations**-2 - eps + (means - mean) ** 2)).sum(0)
    running_mean.lerp_(mean, momentum)
    running_variance.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + eps).rsqrt()


def _normalise(x, weight, bias, mean, inverse_deviation, eps):
    normalised = (x - _per_channel(mean, x)) * _per_channel(inverse_deviation, x)
    return normalised if weight is None else normalised * _per_channel(weight, x) + _per_channel(bias, x)


def _reduce_gradient(gradient, x, mean, inverse_deviation, weight, *wanted):
    total = gradient.sum(_other_axes(x))
    centred_total = (gradient * (x - _per_channel(mean, x))).sum(_other_axes(x))
    return total, centred_total, centred_total * inverse_deviation, total.clone()


def _input_gradient(gradient, x, mean, inverse_deviation, weight, total, centred_total, counts):
    slope = _per_channel(inverse_deviation**2 * centred_total / counts.sum(), x)
    centred = gradient - _per_channel(total / counts.sum(), x) - (x - _per_channel(mean, x)) * slope
    return centred * _per_channel(inverse_deviation * (1 if weight is None else weight), x)


def _convolution_backward(gradient, x, weight, stride, padding, dilation, transposed, extra, groups, wanted):
    layout = stride, padding, dilation, transposed, extra, groups
    return aten.convolution_backward(gradient, x, weight, [gradient.shape[1]], *layout, wanted)


GPU_ONLY = {
    aten.convolution_overrideable.default: aten.convolution.default,
    aten.convolution_backward_overrideable.default: _convolution_backward,
    aten.batch_norm_stats.default: _stats,
    aten.batch_norm_gather_stats_with_counts.default: _gather_stats,
    aten.batch_norm_elemt.default: _normalise,
    aten.batch_norm_backward_reduce.default: _reduce_gradient,
    aten.batch_norm_backward_elemt.default: _input_gradient,
}
