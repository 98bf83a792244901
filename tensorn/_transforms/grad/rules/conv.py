"""Convolution and pooling.

A convolution, its transpose and its weight's gradient are the three derivatives of one product of
images, filters and results. So the gradients of each are the other two.
"""

import math
import operator
from typing import Any, NamedTuple

from tensorn._array.selection import take_along_axis
from tensorn._core.dispatch import apply, primitives
from tensorn._core.layers.conv import checked_layer, conv2d
from tensorn._core.operands import result_type
from tensorn._core.primitives.gemm import linear
from tensorn._core.primitives.map import where
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, wide
from tensorn._transforms.grad.rules.map import activated, relu_gradient
from tensorn._transforms.grad.steps import Ruled, Step, refuse, rule

_LEAST_CHANNELS = 8  # That fill enough of a vector for a result to have them last.
_FULL_VECTOR = 16
_MOST_COPIES = 4  # Of each channel, which make its filters those of a depthwise layer.

Shape = tuple[int, ...]


def _copies(filters: Shape, groups: Any) -> int:
    """How many filters each channel has to itself, if they are several but fill no vector."""
    each = filters[0] // operator.index(groups)
    return each if filters[1] == 1 and each < filters[0] and 1 < each < _FULL_VECTOR else 0


class _Layer(NamedTuple):
    """The leading parameters of the primitives."""

    op: str
    rank: int
    stride: Any
    padding: Any
    dilation: Any
    groups: Any

    def convolve(
        self, x: Tensor, weight: Tensor, like: Shape, transposed: bool, last: bool = False
    ) -> Tensor:
        rest = None, 0 if transposed else None, like[-self.rank :], last
        y: Tensor = apply(primitives["convolution"], (x, weight, None, None, None), (*self, *rest))
        return y

    def filter_gradient(self, x: Tensor, g: Tensor, like: Shape) -> Tensor:
        if 0 < (copies := _copies(like, self.groups)) <= _MOST_COPIES:
            depthwise = self._replace(groups=like[0])
            return depthwise.filter_gradient(x.repeat(copies, -self.rank - 1), g, like)
        rest = None, None, like[-self.rank :], False
        gradient: Tensor = apply(primitives["filter_gradient"], (x, g), (*self, *rest))
        return gradient


def _has_channels_last(t: Tensor, rank: int) -> bool:
    return t.shape[-rank - 1] > 1 and t.strides[-rank - 1] == t.itemsize


def _by_channel(t: Tensor, rank: int) -> Tensor:
    axes = tuple(axis for axis in range(t.ndim) if axis != t.ndim - rank - 1)
    return t.sum(axes, wide(t.dtype))


@rule("convolution")
def _convolution(
    step: Step, x: Tensor, weight: Tensor, bias: Any, residual: Any, laid: Any, *parameters: Any
) -> Ruled:
    op, rank, *_, groups, activation, extra, size, last = parameters
    operands, primitive, needs = (x, weight, bias, residual, laid), step.primitive, step.needs
    shape, *window = checked_layer(operands, parameters)
    layer = _Layer(op, rank, window[0], window[1], window[2], groups)
    transposed, x_shape, weight_shape = extra is not None, x.shape, weight.shape
    fills_lanes = transposed or not _copies(weight_shape, groups)
    last = last or (fills_lanes and shape[-rank - 1] >= _LEAST_CHANNELS)

    def run(x: Tensor, activation: Any) -> Tensor:
        given = *parameters[:6], activation, extra, size, last
        y: Tensor = apply(primitive, (x, *operands[1:]), given)
        return y

    def sums() -> Tensor:
        """Wider than a low-precision result, which is to be rounded only once."""
        return run(x if wide(dtype) is dtype else x.astype(wide(dtype), copy=False), None)

    dtype = result_type(*(each for each in operands[:4] if each is not None))
    if composed := activated(step, activation, sums, dtype):
        return composed
    result = run(x, activation)
    source, weights = step.save(x, needs[1]), step.save(weight, needs[0])
    output = step.save(result, activation is not None)
    x_is_last = _has_channels_last(x, rank)

    def reach(live: Tensor) -> list[Any]:
        ones = broadcast_to(empty((), live.dtype, device=live.device).fill_(1), weight_shape)
        channels = _by_channel(live, rank)
        filters = channels.reshape(-1, *[1] * (rank + 1))
        if transposed:
            filters = filters.reshape(groups, 1, weight_shape[1], *[1] * rank)
            sizes = groups, weight_shape[0] // groups, *filters.shape[2:]
            filters = broadcast_to(filters, sizes).reshape(weight_shape[0], *sizes[2:])
        return [layer.convolve(live, ones, x_shape, not transposed), filters, channels, live, None]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        g = g if activation is None else relu_gradient(g, output())
        x, weight, of_x, of_weight = source(), weights(), None, None
        lives = live if live is None else reach(live)
        if needs[1]:
            x = x if lives is None else where(lives[0], x, 0)
            images, results = (g, x) if transposed else (x, g)
            of_weight = layer.filter_gradient(images, results, weight_shape)
        if needs[0]:
            weight = weight if lives is None else where(lives[1], weight, 0)
            of_x = layer.convolve(g, weight, x_shape, not transposed, x_is_last)
        return [of_x, of_weight, _by_channel(g, rank) if needs[2] else None, g, None]

    step.guard(reach, NOT_FINITE, wants_live=True)
    return result, backward


@rule("filter_gradient")
def _filter_gradient(step: Step, x: Tensor, g: Tensor, *parameters: Any) -> Ruled:
    layer, needs, x_shape, g_shape = _Layer(*parameters[:6]), step.needs, x.shape, g.shape
    images, results = step.save(x, needs[1]), step.save(g, needs[0])
    return step.run(), lambda weight: [
        layer.convolve(results(), weight, x_shape, True) if needs[0] else None,
        layer.convolve(images(), weight, g_shape, False) if needs[1] else None,
    ]


refuse("lay_out_filters", "a pack is a constant; give the layer the weight itself")


@rule("residual_block")
def _residual_block(step: Step, x: Tensor, w1: Tensor, w2: Tensor, b1: Any, b2: Any) -> Ruled:
    try:  # A batch of nothing is checked as x is, and costs nothing.
        nothing = x[None] if x.ndim == w1.ndim - 1 else x
        apply(step.primitive, (nothing[:0], w1, w2, b1, b2), ())
    except (ValueError, TypeError, IndexError):
        step.run()  # Its error has the caller's shapes.
    dtype = result_type(*(each for each in step.operands if each is not None))

    def layer(x: Tensor, weight: Tensor, bias: Any, residual: Any) -> Tensor:
        if weight.ndim == 2:
            return linear(x, weight.T, bias, activation="relu", residual=residual)
        return conv2d(x, weight, bias, padding="same", activation="relu", residual=residual)

    def block() -> Tensor:
        start = x.astype(wide(dtype), copy=False)
        return layer(layer(start, w1, b1, None), w2, b2, start).astype(dtype, copy=False)

    return step.through(block)


@rule("pooling")
def _pooling(step: Step, x: Tensor, *parameters: Any) -> Ruled:
    result, rank, is_max = step.run(), parameters[1], parameters[2] == "max"
    source, shape, dtype = step.save(x, is_max), x.shape, x.dtype
    fixed = [tuple(each) if type(each) is list else each for each in parameters[:-1]]
    rest = *fixed, False, _has_channels_last(x, rank)

    def backward(g: Tensor) -> list[Tensor]:
        x = source() if is_max else broadcast_to(empty((), dtype, device=g.device), shape)
        return [apply(primitives["pooling_gradient"], (x, g.astype(dtype, copy=False)), rest)]

    return step.moves(result, backward)


@rule("pooling_gradient")
def _pooling_gradient(step: Step, x: Tensor, g: Tensor, *parameters: Any) -> Ruled:
    rank, is_max, needs = parameters[1], parameters[2] == "max", step.needs
    source = step.save(x, is_max and needs[1])

    def flat(t: Tensor) -> Tensor:
        return t.reshape(*t.shape[:-rank], math.prod(t.shape[-rank:]))

    def backward(h: Tensor) -> list[Tensor | None]:
        if not needs[1]:
            return [None, None]
        if not is_max:
            return [None, apply(primitives["pooling"], (h,), parameters[:-1])]
        indices = apply(primitives["pooling"], (source(),), (*parameters[:-2], True))[1]
        chosen = take_along_axis(flat(h), flat(indices)).reshape(indices.shape)
        return [None, where(indices < 0, 0, chosen)]  # A dilated window may miss the image.

    return step.run(), backward
