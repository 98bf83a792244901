"""Convolution of volumes, as that of images whose channels are the slices under the kernel."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from tensorn._core.dispatch import apply, primitives
from tensorn._core.layers.conv import checked_layer
from tensorn._core.layers.filters import PackedFilters, flat_filters
from tensorn._core.layers.packing import PackedWeight
from tensorn._core.layers.weight import weak_residual
from tensorn._core.operands import among
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor

_Triple = SupportsIndex | Sequence[SupportsIndex]


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: _Triple = 1,
    padding: _Triple | str = 0,
    dilation: _Triple = 1,
    groups: SupportsIndex = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
) -> Tensor:
    """As `conv2d`, for x (N, C, D, H, W) or (C, D, H, W) and weight (K, C / groups, kD, kH, kW)."""
    laid = None
    if isinstance(weight, PackedFilters):
        weight, laid = weight._filters
    elif isinstance(weight, PackedWeight):
        weight = weight.unpack()  # The check below refuses its shape.
    if type(residual) in (int, float, complex):
        residual = weak_residual(residual, x, weight, bias)
    given = x, weight, bias, residual
    x, weight = among(x, *given), among(weight, *given)
    bias, residual = (each if each is None else among(each, *given) for each in given[2:])
    layer = groups, activation, None, None, laid is not None
    shape, stride, before, dilation = checked_layer(
        (x, weight, bias, residual, None), ("conv3d", 3, stride, padding, dilation, *layer)
    )
    batch, (outputs, depth, *sides) = x.shape[0] if x.ndim == 5 else 1, shape[-4:]
    slices = _slices(
        x if x.ndim == 5 else x[None], depth, weight.shape[2], stride[0], before[0], dilation[0]
    )
    if residual is not None:
        residual = broadcast_to(residual, (batch, *shape[-4:])).transpose(0, 2, 1, 3, 4)
        residual = residual.reshape(batch * depth, outputs, *sides)
    window = stride[1:], padding if isinstance(padding, str) else before[1:], dilation[1:]
    images: Tensor = apply(
        primitives["convolution"],
        (slices, flat_filters(weight), bias, residual, laid),
        ("conv3d", 2, *window, *layer),
    )
    volumes = images.reshape(batch, depth, outputs, *sides).transpose(0, 2, 1, 3, 4)
    return volumes if x.ndim == 5 else volumes[0]


def _slices(x: Tensor, depth: int, taps: int, stride: int, padding: int, dilation: int) -> Tensor:
    """An image for each of `depth` positions in each volume, with channels (C, taps)."""
    batch, channels, length, *sides = x.shape
    slices = empty((batch, depth, channels, taps, *sides), x.dtype, device=x.device)
    x = x.transpose(0, 2, 1, 3, 4)
    for tap in range(taps):
        start = tap * dilation - padding
        first = min(max(-(start // stride), 0), depth)
        end = min(max(-((start - length) // stride), first), depth)
        if first < end:
            inside = slice(start + first * stride, start + (end - 1) * stride + 1, stride)
            slices[:, first:end, :, tap] = x[:, inside]
        for low, high in (0, first), (end, depth):
            if low < high:
                slices[:, low:high, :, tap] = 0
    return slices.reshape(batch * depth, channels * taps, *sides)
