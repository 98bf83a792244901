"""Views, copies, casts and joins."""

import itertools
import operator
from typing import Any

from tensorn._array.dtypes import finfo
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axes
from tensorn._core.primitives.map import where
from tensorn._core.primitives.views import diagonal
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import SINGULAR, Part
from tensorn._transforms.grad.marks import is_inexact
from tensorn._transforms.grad.memory import as_pairs, from_pairs
from tensorn._transforms.grad.places import Place
from tensorn._transforms.grad.steps import Ruled, Step, constant, refuse, rule

constant("empty zeros range", "it has no operands")
refuse("assign", "the tape differentiates it itself")


def _unchanged(g: Tensor) -> tuple[Tensor]:
    return (g,)


@rule("alias copy pin broadcast_to")
def _same(step: Step, x: Tensor, *parameters: Any) -> Ruled:
    return step.moves(step.run(), _unchanged)


@rule("cast")
def _cast(step: Step, x: Tensor, dtype: Any, saturate: bool, copy: bool) -> Ruled:
    result = step.run()
    if result is x or not is_inexact(result):
        return result, None
    if not saturate:
        return step.moves(result, _unchanged)
    clamped = step.save(abs(x).astype("float64") > finfo(result).max)
    return step.moves(result, lambda g: [where(clamped(), 0, g)], SINGULAR)


@rule("transfer")
def _transfer(step: Step, x: Tensor, *parameters: Any) -> Ruled:
    device = x.device
    return step.moves(step.run(), lambda g: [g.to(device)])


@rule("reshape view squeeze")
def _reshape(step: Step, x: Tensor, parameter: Any) -> Ruled:
    shape = x.shape
    return step.moves(step.run(), lambda g: [g.reshape(shape)])


@rule("transpose")
def _transpose(step: Step, x: Tensor, axes: Any) -> Ruled:
    result, back = step.run(), None
    if axes is not None:
        back = sorted(range(x.ndim), key=as_axes(axes, x.ndim, "transpose").__getitem__)
    return step.moves(result, lambda g: [g.transpose(back)])


@rule("swapaxes")
def _swapaxes(step: Step, x: Tensor, axis1: int, axis2: int) -> Ruled:
    return step.moves(step.run(), lambda g: [g.swapaxes(axis1, axis2)])


@rule("bitcast")
def _bitcast(step: Step, x: Tensor, dtype: Any) -> Ruled:
    result, shape = step.run(), x.shape
    if result.dtype is x.dtype:
        return step.moves(result, _unchanged)
    if not is_inexact(result) or finfo(result).dtype is not finfo(x).dtype:
        raise TypeError(
            f"grad: view cannot read the bits of {x.dtype} as {result.dtype} while they are being "
            "differentiated; use astype, or pass stop_gradient(x)"
        )
    if x.dtype.kind == "c":
        step.guard(lambda live: [live.reshape(*shape, 2).sum(-1)])
        return result, lambda g: [from_pairs(g.reshape(*shape, 2))]
    step.guard(lambda live: [as_pairs(live * (1 - 1j)).reshape(shape)])
    return result, lambda g: [as_pairs(g).reshape(shape)]


@rule("complex_part")
def _complex_part(step: Step, x: Tensor, imaginary: bool) -> Ruled:
    step.guard(_unchanged)
    return step.run(), (lambda g: [g * -1j]) if imaginary else _unchanged


@rule("diagonal")
def _diagonal(step: Step, x: Tensor, op: str, *position: int) -> Ruled:
    def add_to(total: Tensor, values: Tensor) -> None:
        diagonal(total, *position).add_(values)

    return step.moves(step.run(), lambda g: [Part(g, add_to)], SINGULAR)


@rule("strided")
def _strided(step: Step, x: Tensor, shape: Any, strides: Any, offset: int) -> Ruled:
    place = Place(tuple(shape), tuple(strides), offset)
    return step.moves(step.run(), lambda g: [Part(g, place.add_to)], SINGULAR)


@rule("concat stack")
def _join(step: Step, *arguments: Any) -> Ruled:
    result = step.run()
    axis = operator.index(arguments[-1]) % result.ndim
    places: list[Any] = list(range(len(step.needs)))
    if step.primitive.name == "concat":
        ends = itertools.accumulate((part.shape[axis] for part in arguments[:-1]), initial=0)
        places = [slice(*pair) for pair in itertools.pairwise(ends)]
    keys = [needs and along(axis, place) for needs, place in zip(step.needs, places, strict=True)]
    return step.moves(result, lambda g: [g[key] if key else None for key in keys])
