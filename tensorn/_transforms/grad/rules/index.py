"""Selecting, overwriting and sorting elements."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorn._array.creation import arange
from tensorn._core.dispatch import apply
from tensorn._core.primitives.index import NEXT_OPERAND, scatter_add
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, SINGULAR, Backward, Part
from tensorn._transforms.grad.places import take_out
from tensorn._transforms.grad.steps import Ruled, Step, constant, rule

constant("mask_positions searchsorted", "its result is no float")


def saved_key(step: Step, indices: Sequence[Tensor], key: Any) -> Callable[[], tuple[Any, ...]]:
    """A primitive's key and index tensors, as one index."""
    saved = [step.save(each) for each in indices]

    def whole() -> tuple[Any, ...]:
        remaining = iter(saved)
        return tuple([next(remaining)().view() if p is NEXT_OPERAND else p for p in key])

    return whole


@rule("slice")
def _slice(step: Step, x: Tensor, key: Any) -> Ruled:
    def add_to(total: Tensor, values: Tensor) -> None:
        scatter_add(total, key, values)

    return step.moves(step.run(), lambda g: [Part(g, add_to)], SINGULAR)


@rule("gather")
def _gather(step: Step, x: Tensor, *rest: Any) -> Ruled:
    result, key = step.run(), saved_key(step, rest[:-1], rest[-1])
    others = [None] * (len(rest) - 1)

    def add_to(total: Tensor, values: Tensor) -> None:
        scatter_add(total, key(), values)

    return step.moves(result, lambda g: [Part(g, add_to), *others], SINGULAR)


@rule("scatter")
def _scatter(step: Step, value: Any, *rest: Any) -> Ruled:
    """By index tensors. The tape differentiates the other assignments itself."""
    key, needs = saved_key(step, rest[:-1], rest[-1]), step.needs
    others = [None] * (len(rest) - 1)
    is_mask = len(others) == 1 and rest[0].dtype == bool

    def backward(g: Tensor) -> list[Any]:
        kept = g.view().clone()
        return [take_out(kept, key(), is_mask or not needs[0]), *others, kept]

    return step.moves(step.run(), backward, NOT_FINITE)


@rule("scatter_add")
def _scatter_add(step: Step, value: Any, *rest: Any) -> Ruled:
    key, needs = saved_key(step, rest[:-1], rest[-1]), step.needs
    others = [None] * (len(rest) - 1)
    return step.moves(step.run(), lambda g: [g[key()] if needs[0] else None, *others, g])


def _placed_along(step: Step, x: Tensor, indices: Tensor, axis: Any) -> Backward:
    """Takes a gradient back to the places along an axis that its elements came from."""
    saved, axis = step.save(indices), operator.index(axis) % max(x.ndim, 1)

    def add_to(total: Tensor, values: Tensor) -> None:
        total = total if total.ndim else total[None]
        key = [
            arange(size, device=total.device).view(size, *[1] * (total.ndim - i - 1))
            for i, size in enumerate(total.shape)
        ]
        key[axis] = saved()
        scatter_add(total, tuple(key), values)

    return lambda g: [Part(g, add_to), None]


@rule("take_along")
def _take_along(step: Step, x: Tensor, indices: Tensor, axis: int) -> Ruled:
    result = step.run()
    if result is None:
        return None, None
    return step.moves(result, _placed_along(step, x, indices, axis), SINGULAR)


@rule("sort")
def _sort(step: Step, x: Tensor, axis: int, descending: bool, values: bool, indices: bool) -> Ruled:
    if not values:
        return step.run(), None
    result = apply(step.primitive, (x,), (axis, descending, True, True))
    return step.moves(result, _placed_along(step, x, result[1], axis))


@rule("topk")
def _topk(step: Step, x: Tensor, k: int, axis: int) -> Ruled:
    result = step.run()
    return step.moves(result, _placed_along(step, x, result[1], axis), SINGULAR)
