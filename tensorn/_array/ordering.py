"""NumPy's `order`: "C" is row-major, "F" column-major, "A" whichever a tensor has, "K" any."""

from typing import Any

import numpy as np

from tensorn._core.handle import is_scalar
from tensorn._core.primitives.views import reshape
from tensorn._core.tensor import Tensor
from tensorn._typing import Shape


def resolved(t: Tensor, order: str | None, op: str) -> str:
    """The order as "C", "F" or "K"."""
    letter = "K" if order is None else order.upper() if isinstance(order, str) else order
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f'{op}: order must be "C", "F", "A" or "K", got {order!r}')
    if letter == "A":
        return "F" if not t.is_contiguous and t.T.is_contiguous else "C"
    return letter


def in_order(t: Tensor, order: str | None, op: str, copy: bool | None = None) -> Tensor:
    """`t` laid out in an order. `copy` is as for `asarray`."""
    letter = resolved(t, order, op)
    rows = t.T if letter == "F" else t
    if not copy and (order in ("A", "a") or letter == "K" or rows.is_contiguous):
        return t
    if copy is not None and not copy:
        raise ValueError(f"{op}: a copy is needed for order {order!r}")
    return rows.clone().T if letter == "F" else rows.clone()


def new_in_order(t: Tensor, order: str | None, op: str) -> Tensor:
    """A new row-major tensor whose elements are all alike, in an order. Nothing moves."""
    if resolved(t, order, op) != "F" or t.ndim < 2:
        return t
    return t.reshape(t.shape[::-1]).T


def read_in_order(t: Tensor, order: str | None, op: str) -> Tensor:
    """A view whose row-major order is the given order of `t`."""
    letter = resolved(t, order, op)
    if letter == "K" and not is_scalar(t):
        return t.transpose(sorted(range(t.ndim), key=lambda axis: -abs(t.strides[axis])))
    return t.T if letter == "F" else t


def reshape_in_order(t: Tensor, shape: Shape, order: str, copy: bool | None) -> Tensor:
    letter = resolved(t, order, "reshape")
    if letter == "K":
        raise ValueError('reshape: order must be "C", "F" or "A"')
    if letter == "C":
        return reshape(t, shape, copy=copy)
    sizes: Any = shape
    return reshape(t.T, tuple(sizes)[::-1] if np.iterable(sizes) else sizes, copy=copy).T
