"""Picking elements by position, and finding positions."""

import operator
from typing import SupportsIndex

from tensorn._array.creation import arange
from tensorn._array.dtypes import int64
from tensorn._array.operands import delivered
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axis
from tensorn._core.dispatch import asarray, beside, concat
from tensorn._core.operands import among, cast, kind_of
from tensorn._core.primitives.index import flatnonzero, try_take_along
from tensorn._core.primitives.map import not_equal, subtract
from tensorn._core.primitives.reduce import sum
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, Out


def as_integers(value: ArrayLike, what: str) -> Tensor:
    """Indices or counts. Those on the host stay there, where they are checked without a wait."""
    result = asarray(value)
    if result.dtype is int64:
        return result
    if kind_of(result.dtype) not in "biu" and result.size:
        raise TypeError(f"{what} must be integers, got {result.dtype}")
    return result if kind_of(result.dtype) in "iu" else result.astype(int64)


def within(index: Tensor, size: int, mode: str, op: str) -> Tensor:
    """Indices that "wrap" or "clip" has brought into range. With "raise" they stay as they are."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'{op}: mode must be "raise", "wrap" or "clip", got {mode!r}')
    if mode == "raise" or not size:
        return index
    index = index.astype(int64, copy=False)
    return index % size if mode == "wrap" else index.clip(0, size - 1)


def take(
    x: ArrayLike,
    /,
    indices: ArrayLike,
    axis: SupportsIndex | None = None,
    out: Out = None,
    mode: str = "raise",
) -> Tensor:
    """The elements at some positions along an axis, or of the flattened tensor.

    A position that is out of range raises IndexError, unless `mode` is "wrap" or "clip".
    """
    t = among(x, indices)
    if axis is None:
        t, axis = t.reshape(-1), 0
    axis, index = as_axis(axis, t.ndim, "take"), as_integers(indices, "take: the indices")
    if mode != "raise":
        index = within(index, t.shape[axis], mode, "take")
    result = t[(slice(None),) * axis + (index,) if axis else index]
    return result if out is None else delivered(result, out)


def take_along_axis(x: ArrayLike, /, indices: ArrayLike, axis: SupportsIndex | None = -1) -> Tensor:
    """Elements along an axis, with indices of their own for each line, such as `argsort` gives."""
    t = among(x, indices)
    if axis is None:
        t, axis = t.reshape(-1), 0
    axis = as_axis(axis, t.ndim, "take_along_axis")
    index = as_integers(indices, "take_along_axis: the indices")
    if index.ndim != t.ndim:
        raise ValueError(
            f"take_along_axis: indices of shape {index.shape} need as many axes as shape {t.shape}"
        )
    if (result := try_take_along(t, index, axis)) is not None:
        return result
    return t[key_along(t, index, axis)]


def key_along(t: Tensor, index: Tensor, axis: int) -> tuple[Tensor, ...]:
    """What selects these indices along an axis, for each line of its own."""
    return tuple(
        index if i == axis else arange(size, device=t.device).view(size, *[1] * (t.ndim - i - 1))
        for i, size in enumerate(t.shape)
    )


def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, in row-major order: one int64 vector for each axis."""
    if (found := short.nonzero(x)) is not None:
        return (found,)
    t = asarray(x)
    if t.ndim == 0:
        raise ValueError("nonzero: a 0-d tensor has no indices")
    positions, later = flatnonzero(t), []
    if t.ndim == 1:
        return (positions,)
    for size in t.shape[:0:-1]:
        earlier = positions // size
        later.append(positions - earlier * size)
        positions = earlier
    return (positions, *reversed(later))


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    return sum(cast(asarray(x), bool), axis, None, None, keepdims)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over; for bool, `!=`.

    `prepend` and `append` are joined to the ends of the axis first.
    """
    t = among(x, prepend, append)
    if operator.index(n) < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    if n == 0 and prepend is None and append is None:
        return x if isinstance(x, Tensor) else t
    axis = as_axis(axis, t.ndim, "diff")
    if prepend is not None or append is not None:
        edge = (*t.shape[:axis], 1, *t.shape[axis + 1 :])
        parts = [beside(part, t) for part in (prepend, t, append) if part is not None]
        t = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    difference = not_equal if kind_of(t.dtype) == "b" else subtract
    for _ in range(min(n, t.shape[axis])):
        t = difference(t[along(axis, slice(1, None))], t[along(axis, slice(-1))])
    return t
