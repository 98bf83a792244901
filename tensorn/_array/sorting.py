"""Sorting, and searching in what is sorted. NaN counts as greater than every number."""

from typing import SupportsIndex

from tensorn._array.selection import take, take_along_axis
from tensorn._core.dispatch import asarray, beside
from tensorn._core.operands import among, kind_of
from tensorn._core.primitives.map import isnan, where
from tensorn._core.primitives.sort import search_real, sort_real
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike


def ordered(
    t: Tensor, axis: SupportsIndex | None, descending: bool, values: bool, indices: bool
) -> tuple[Tensor, Tensor]:
    """The sorted elements and where they came from. Only those asked for are meaningful."""
    if axis is None:
        t, axis = t.reshape(-1), 0
    if kind_of(t.dtype) != "c":
        return sort_real(t, axis, descending, values, indices)
    # The sort is stable, so sorting by the lesser key first leaves ties in its order.
    first = sort_real(t.imag, axis, descending, False, True)[1]
    real = take_along_axis(where(isnan(t), float("nan"), t.real), first, axis)
    order = take_along_axis(first, sort_real(real, axis, descending, False, True)[1], axis)
    return take_along_axis(t, order, axis) if values else t, order


def _check_options(op: str, kind: str | None, order: None) -> None:
    if kind is not None and not (isinstance(kind, str) and kind[:1].lower() in (*"qmhs",)):
        raise ValueError(f"{op}: {kind!r} is no kind of sort; pass descending= by name")
    if order is not None:
        raise ValueError(f"{op}: order names the fields of records, and a tensor has none")


def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """A copy sorted along an axis, or flattened and sorted. NaN is greater than every number.

    Equal elements keep their order, whatever `kind` and `stable` say. Complex numbers go by their
    real parts, then by their imaginary parts.
    """
    _check_options("sort", kind, order)
    return ordered(asarray(x), axis, descending, True, False)[0]


def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """The int64 indices that put `x` in the order of `sort`."""
    _check_options("argsort", kind, order)
    t = asarray(x)
    return ordered(t if t.ndim else t[None], axis, descending, False, True)[1]


def searchsorted(
    x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None
) -> Tensor:
    """Where each element of `x2` would go in the ascending vector `x1`, or in `x1[sorter]`.

    With `side="left"` it goes before the elements that equal it, and with "right" after them.
    """
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side must be "left" or "right", got {side!r}')
    table = among(x1, x2, sorter)
    if sorter is not None:
        order = beside(sorter, table)
        if order.shape != table.shape:
            raise ValueError(f"searchsorted: sorter has shape {order.shape}, not {table.shape}")
        table = take(table, order, 0)
    return search_real(table, beside(x2, table), side == "right")
