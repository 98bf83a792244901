"""What several of NumPy's functions do to their operands."""

import math
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import float32, float64
from tensorn._core.arguments import as_axes
from tensorn._core.operands import is_inexact, kind, result_type
from tensorn._core.primitives.map import row_function
from tensorn._core.tensor import Tensor
from tensorn._typing import Axes

NUMBERS = (bool, int, float, complex)

number_or = row_function(__name__, "number_or", "")  # x, or y in place of a NaN.


def inexact(t: Tensor) -> Tensor:
    """Integers and bools as float64, and other tensors as they are."""
    return t if is_inexact(t) else t.astype(float64)


def at_least_single(t: Tensor) -> Tensor:
    """Low-precision floats as float32, so that a chain of steps is rounded only at its end."""
    return t.astype(result_type(t, float32), copy=False) if kind(t) == "f" else t


def real_only(op: str, t: Tensor) -> Tensor:
    if kind(t) == "c":
        raise TypeError(f"{op}: needs real numbers, got {t.dtype}")
    return t


def vector(op: str, name: str, t: Tensor) -> Tensor:
    if t.ndim != 1:
        raise ValueError(f"{op}: {name} must have one axis, got shape {t.shape}")
    return t


def destination(op: str, target: Any) -> Tensor:
    """What a function writes in place: a tensor, or one over an array's memory."""
    if type(target) is Tensor:
        return target
    if not hasattr(target, "__array_interface__"):
        raise TypeError(f"{op}: needs a tensor or an array to write, got {type(target).__name__}")
    return tn.asarray(target, copy=False)


def as_rows(t: Tensor, axis: Axes, op: str) -> tuple[Tensor, tuple[int, ...]]:
    """`t` with some axes merged into a last one, and the shape that `keepdims` would give."""
    if axis is None:
        return t.reshape(t.size), (1,) * t.ndim
    axes = as_axes(axis, t.ndim, op)
    others = [i for i in range(t.ndim) if i not in axes]
    shape = (*(t.shape[i] for i in others), math.prod(t.shape[i] for i in axes))
    kept = tuple(1 if i in axes else size for i, size in enumerate(t.shape))
    return t.transpose([*others, *axes]).reshape(shape), kept


def cycled(values: Tensor, count: int) -> Tensor:
    """The first `count` elements, repeated from the start if there are too few."""
    flat = values.reshape(-1)
    return (flat if flat.size >= count else tn.tile(flat, -(-count // flat.size)))[:count]
