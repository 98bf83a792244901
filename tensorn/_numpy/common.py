"""What several of NumPy's functions do to their operands."""

import math
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import float32, float64, kind_of, result_type
from tensorn._array.operands import among
from tensorn._core.arguments import as_axes
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, DType

NUMBERS = (bool, int, float, complex)


def kind(t: Tensor) -> str:
    return kind_of(t.dtype)


def is_inexact(t: Tensor) -> bool:
    return kind(t) in "fc"


def inexact(t: Tensor) -> Tensor:
    """Integers and bools as float64, and other tensors as they are."""
    return t if is_inexact(t) else t.astype(float64)


def at_least_single(t: Tensor) -> Tensor:
    """Low-precision floats as float32, so that a chain of steps is rounded only at its end."""
    return t.astype(result_type(t, float32), copy=False) if kind(t) == "f" else t


def cast(t: Tensor, dtype: DType) -> Tensor:
    return t if dtype is None else t.astype(dtype, copy=False)


def _lead(values: tuple[ArrayLike, ...]) -> list[Tensor]:
    """The tensor that decides the device, if there is one. A scalar on the CPU has no say."""
    tensors = [each for each in values if type(each) is Tensor]
    return [t for t in tensors if t.ndim or t.device.type != "cpu"][:1] or tensors[:1]


def together(*values: ArrayLike) -> list[Tensor]:
    """The operands as tensors on one device."""
    for each in values:
        if type(each) is not Tensor or not each.ndim:
            break
    else:
        return list(values)
    lead = _lead(values) or values
    return [among(each, *lead) for each in values]


def weakly_together(*values: ArrayLike) -> list[Any]:
    """As `together`, but Python's numbers stay as they are, and so widen no dtype."""
    lead = _lead(values)
    return [each if type(each) in NUMBERS else among(each, *lead) for each in values]


def in_common_dtype(*values: ArrayLike, dtype: DType = None) -> list[Tensor]:
    """The operands as tensors on one device, by default in the dtype that they promote to."""
    operands = weakly_together(*values)
    dtype = result_type(*operands) if dtype is None else dtype
    device = next((each.device for each in operands if type(each) is Tensor), None)
    return [
        cast(each, dtype) if type(each) is Tensor else tn.asarray(each, dtype, device=device)
        for each in operands
    ]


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
    axes = as_axes(axis, t.ndim, op)
    others = [i for i in range(t.ndim) if i not in axes]
    shape = (*(t.shape[i] for i in others), math.prod(t.shape[i] for i in axes))
    kept = tuple(1 if i in axes else size for i, size in enumerate(t.shape))
    return t.transpose([*others, *axes]).reshape(shape), kept


def cycled(values: Tensor, count: int) -> Tensor:
    """The first `count` elements, repeated from the start if there are too few."""
    flat = values.reshape(-1)
    return (flat if flat.size >= count else tn.tile(flat, -(-count // flat.size)))[:count]
