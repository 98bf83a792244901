"""Softmax, the norms, losses and the other layers along rows.

A first derivative is one kernel. Where that kernel is differentiated in its turn, its formula is
written out in array operations.
"""

import math
import operator
from typing import Any

import tensorn._core.primitives.update  # noqa: F401
from tensorn._array.creation import arange
from tensorn._array.dtypes import float64
from tensorn._core.dispatch import apply
from tensorn._core.layers.training import (
    CROSS_ENTROPY_GRADIENT,
    NORM_GRADIENTS,
    SOFTMAX_GRADIENT,
)
from tensorn._core.primitives.map import exp, isfinite, maximum, rsqrt, where
from tensorn._core.primitives.rows import softmax
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, SINGULAR, wide
from tensorn._transforms.grad.steps import Ruled, Step, refuse, rule

refuse("update", "an optimiser's step has no derivative; take it after grad has returned")


def _widened(t: Tensor) -> Tensor:
    return t.astype(wide(t.dtype), copy=False)


def _sum_along(t: Tensor, axis: Any) -> Tensor:
    return t.sum(axis, keepdims=True) if t.ndim else t


@rule("softmax log_softmax")
def _softmax(step: Step, x: Tensor, axis: Any) -> Ruled:
    y = step.run()
    saved, parameters = step.save(y), (operator.index(axis), step.primitive.name != "softmax")
    step.guard(lambda live: [_sum_along(live, parameters[0])], NOT_FINITE)
    return y, lambda g: [apply(SOFTMAX_GRADIENT, (saved(), g), parameters)]


@rule("softmax_gradient")
def _softmax_gradient(step: Step, y: Tensor, g: Tensor, axis: int, log: bool) -> Ruled:
    def formula(y: Tensor, g: Tensor) -> Tensor:
        return g - exp(y) * _sum_along(g, axis) if log else y * (g - _sum_along(g * y, axis))

    return step.through(lambda: formula(_widened(y), _widened(g)).astype(y.dtype, copy=False))


def _grouped(shape: tuple[int, ...], groups: int) -> tuple[int, int, int, int]:
    """A norm's input as (samples, groups, channels, run). No groups mean the last axis."""
    if not groups:
        return math.prod(shape[:-1]), 1, shape[-1], 1
    return shape[0], groups, shape[1] // groups, math.prod(shape[2:])


def _norm(step: Step, x: Tensor, weight: Any, eps: Any, groups: int, centred: bool) -> Ruled:
    y, shape, count = step.run(), x.shape, len(step.needs)
    wanted = (*step.needs, False)[:3]
    source, weights = step.save(x), step.save(weight, wanted[0])
    parameters = (float(eps), groups, centred, wanted)

    def by_rows(live: Tensor) -> Tensor:
        return live.reshape(_grouped(shape, groups)).sum((2, 3), keepdims=True)

    def by_channels(live: Tensor) -> Tensor:
        return live.reshape(_grouped(shape, groups)).sum((0, 3)).reshape(-1)

    def reach(live: Tensor) -> list[Tensor]:
        rows = by_rows(live)
        if groups:
            rows = (rows + live.reshape(_grouped(shape, groups))).reshape(shape)
        lives = [rows if groups else rows.reshape(*shape[:-1], 1), *[by_channels(live)] * 2]
        return lives[:count]

    def backward(g: Tensor, live: Tensor | None) -> Any:
        x, weight = source(), weights()
        if live is not None:  # A dead row becomes one that has a deviation, so it adds just zeros.
            sizes = _grouped(shape, groups)
            ramp = arange(1, 1 + sizes[2] * sizes[3], device=x.device).astype(g.dtype)
            x = where(by_rows(live), x.reshape(sizes), ramp.reshape(sizes[2:]) % 7).reshape(shape)
            weight = None if weight is None else where(by_channels(live), weight, 0)
        return apply(NORM_GRADIENTS, (x, g, weight), parameters)[:count]

    step.guard(reach, NOT_FINITE if parameters[0] else SINGULAR, wants_live=True)
    return y, backward


@rule("layer_norm")
def _layer_norm(step: Step, x: Tensor, weight: Any, bias: Any, eps: Any) -> Ruled:
    return _norm(step, x, weight, eps, 0, True)


@rule("rms_norm")
def _rms_norm(step: Step, x: Tensor, weight: Any, eps: Any) -> Ruled:
    return _norm(step, x, weight, eps, 0, False)


@rule("group_norm")
def _group_norm(step: Step, x: Tensor, weight: Any, bias: Any, eps: Any, groups: Any) -> Ruled:
    is_integer = hasattr(groups, "__index__")  # Otherwise the primitive says what is wrong.
    return _norm(step, x, weight, eps, operator.index(groups) if is_integer else 0, True)


@rule("norm_gradients")
def _norm_gradients(
    step: Step,
    x: Tensor,
    g: Tensor,
    weight: Any,
    eps: float,
    groups: int,
    centred: bool,
    wanted: Any,
) -> Ruled:
    def mean(t: Tensor) -> Tensor:
        return t.mean((2, 3), keepdims=True)

    def formula() -> tuple[Tensor | None, ...]:
        sizes = _grouped(x.shape, groups)
        slopes = _widened(g).reshape(sizes)
        z = x.astype(slopes.dtype, copy=False).reshape(sizes)
        z = z - mean(z) if centred else z
        scale = rsqrt(mean(z * z) + eps)
        z = z * scale
        h = slopes if weight is None else slopes * weight.reshape(*sizes[1:3], 1)
        of_x = ((h - mean(h) if centred else h) - z * mean(h * z)) * scale
        results = (
            of_x.reshape(x.shape).astype(g.dtype, copy=False),
            (slopes * z).sum((0, 3)).reshape(-1),
            slopes.sum((0, 3)).reshape(-1),
        )
        return tuple(t if is_wanted else None for t, is_wanted in zip(results, wanted, strict=True))

    return step.through(formula)


def _ignores_not_finite(logits: Tensor, labels: Tensor, ignored: int) -> bool:
    """Whether an ignored row holds a NaN or an infinity. A GPU is not waited for, to find out.

    Only then is the loss a selection, since following live elements slows every step before it.
    """
    if logits.device.type != "cpu" or not (rows := labels == ignored).any():
        return False
    return bool((rows & ~isfinite(logits.sum(-1, wide(logits.dtype)))).any())


@rule("cross_entropy")
def _cross_entropy(step: Step, logits: Tensor, labels: Tensor, *parameters: Any) -> Ruled:
    result = step.run()
    saved = step.save(logits), step.save(labels), step.save(result[1])

    def backward(g: Tensor) -> list[Any]:
        operands = saved[0](), saved[1](), saved[2](), g
        return [apply(CROSS_ENTROPY_GRADIENT, operands, parameters), None]

    def reach(live: Tensor) -> list[Any]:
        return [(where(saved[1]() != ignored, live, 0) if selects else live)[..., None], None]

    ignored = operator.index(parameters[0])
    selects = NOT_FINITE if _ignores_not_finite(logits, labels, ignored) else 0
    step.guard(reach, NOT_FINITE, selects)
    return result, backward


@rule("cross_entropy_gradient")
def _cross_entropy_gradient(
    step: Step,
    logits: Tensor,
    labels: Tensor,
    notes: Tensor,
    g: Tensor,
    ignored: int,
    smoothing: float,
    reduction: str,
) -> Ruled:
    def formula() -> Tensor:
        classes, counted = logits.shape[-1], (labels != ignored)[..., None]
        chances = softmax(where(counted, _widened(logits), 0))
        chosen = labels[..., None] == arange(classes, device=logits.device)
        errors = chances - chosen.astype(chances.dtype) * (1 - smoothing) - smoothing / classes
        slopes = where(counted, errors * g[..., None], 0)
        if reduction == "mean":
            slopes = slopes / maximum(counted.sum(), 1).astype(slopes.dtype)
        return slopes.astype(g.dtype, copy=False)

    return step.through(formula)


@rule("dropout")
def _dropout(step: Step, x: Tensor, *parameters: Any) -> Ruled:
    """The same key gives the same mask, so nothing is saved."""
    primitive = step.primitive
    return step.moves(step.run(), lambda g: [apply(primitive, (g,), parameters)])


@rule("rope")
def _rope(
    step: Step,
    x: Tensor,
    positions: Tensor,
    given: Any,
    base: Any,
    interleaved: Any,
    backwards: bool,
) -> Ruled:
    y, needs, primitive = step.run(), step.needs, step.primitive
    places, rates, output = step.save(positions), step.save(given), step.save(y, any(needs[1:]))
    pairs = x.shape[-1] // 2 if given is None else given.size

    def of_angles(g: Tensor, live: Tensor | None) -> list[Tensor]:
        first = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
        second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
        g, y, frequencies = _widened(g), output(), rates()
        slopes = g[..., second] * y[..., first] - g[..., first] * y[..., second]
        slopes = -slopes if backwards else slopes
        if frequencies is None:
            frequencies = base ** (arange(pairs, dtype=float64, device=g.device) / -pairs)
        terms = [slopes * frequencies, slopes * places()[..., None]]
        if live is not None:
            terms = [where(live[..., first] + live[..., second], each, 0) for each in terms]
        return [terms[0].sum(-1), terms[1]]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        parameters = base, interleaved, not backwards
        of_x = apply(primitive, (g, places(), rates()), parameters) if needs[0] else None
        return [of_x, *(of_angles(g, live) if any(needs[1:]) else (None, None))]

    step.guard(lambda live: [_sum_along(live, -1), live.sum(-1), None], NOT_FINITE, wants_live=True)
    return y, backward
