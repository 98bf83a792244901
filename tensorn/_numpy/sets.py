"""NumPy's own forms of `unique` and of set operations, and sorts by several keys or in part."""

import math
import operator
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import complex64, complex128, int64
from tensorn._array.selection import as_integers
from tensorn._core.arguments import as_axis
from tensorn._core.dispatch import apply
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import is_inexact, kind, together
from tensorn._core.primitives.index import flatnonzero
from tensorn._core.tensor import Tensor
from tensorn._numpy.primitives import PARTITION
from tensorn._typing import ArrayLike, Shape

_LONGEST_SORTED = 256


def lexsort(keys: ArrayLike, axis: int = -1) -> Tensor:
    """The indices that sort by several keys, of which the last counts most."""
    columns = together(*keys)
    if not columns:
        raise TypeError("lexsort: needs at least one key")
    if len({t.shape for t in columns}) > 1:
        raise ValueError("lexsort: the keys must have one shape")
    order = tn.argsort(columns[0], axis)
    if columns[0].ndim == 0:
        return order[0]
    for t in columns[1:]:
        order = tn.take_along_axis(
            order, tn.argsort(tn.take_along_axis(t, order, axis), axis), axis
        )
    return order


def sort_complex(a: ArrayLike) -> Tensor:
    """The elements sorted along the last axis, as complex numbers."""
    t = tn.sort(a)
    return (
        t
        if kind(t) == "c"
        else t.astype(complex64 if kind(t) in "iu" and t.itemsize < 4 else complex128)
    )


def _parted(
    op: str, a: ArrayLike, kth: Shape, axis: int | None, method: str, order: None
) -> Tensor:
    t = tn.asarray(a)
    size = t.size if axis is None else t.shape[as_axis(axis, t.ndim, op)]
    places = [kth] if type(kth) is int else as_integers(kth, f"{op}: kth").reshape(-1).tolist()
    if method != "introselect":
        raise ValueError(f'{op}: kind must be "introselect", got {method!r}')
    if t.size and places and not -size <= min(places) <= max(places) < size:
        raise ValueError(f"{op}: kth {kth} is out of bounds for {size} elements")
    indices = op == "argpartition"
    is_plain = len(places) == 1 and order is None and kind(t) != "c" and t.device.type == "cpu"
    if size <= _LONGEST_SORTED or not (is_plain and t.size):
        return (tn.argsort if indices else tn.sort)(t, axis, order=order)
    rows = t.reshape(-1) if axis is None else t.swapaxes(axis, -1)
    by_index = indices or is_differentiated(t)
    operand = tn.stop_gradient(rows) if is_differentiated(t) else rows
    found: Tensor = apply(PARTITION, (operand,), (places[0] % size, by_index))
    if by_index and not indices:
        found = tn.take_along_axis(rows, found, -1)
    return found.swapaxes(-1 if axis is None else axis, -1).contiguous()


def _reversed(t: Tensor) -> Tensor:
    """Keys that sort the other way round, but with NaN still last."""
    return -t if is_inexact(t) else ~t


def partition(
    a: ArrayLike,
    kth: Shape,
    axis: int | None = -1,
    kind: str = "introselect",
    order: None = None,
    descending: bool | None = None,
) -> Tensor:
    """A copy with the elements at `kth` in their sorted places, and the others on their sides."""
    if descending:
        return _reversed(_parted("partition", _reversed(tn.asarray(a)), kth, axis, kind, order))
    return _parted("partition", a, kth, axis, kind, order)


def argpartition(
    a: ArrayLike,
    kth: Shape,
    axis: int | None = -1,
    kind: str = "introselect",
    order: None = None,
    descending: bool | None = None,
) -> Tensor:
    """The indices that put `a` in the order of `partition`."""
    keys = _reversed(tn.asarray(a)) if descending else a
    return _parted("argpartition", keys, kth, axis, kind, order)


def top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements, in order, and their indices. NaN comes last."""
    if mode not in ("largest", "smallest"):
        raise ValueError(f'top_k: mode must be "largest" or "smallest", got {mode!r}')
    t = tn.asarray(a).reshape(-1) if axis is None else tn.asarray(a)
    axis, k = as_axis(axis or 0, t.ndim, "top_k"), operator.index(k)
    if not 0 <= k <= t.shape[axis]:
        raise ValueError(f"top_k: k must be from 0 to {t.shape[axis]}, got {k}")
    keys = _reversed(t) if mode == "largest" else t
    chosen = argpartition(keys, max(k - 1, 0), axis)[(slice(None),) * axis + (slice(k),)]
    order = tn.argsort(tn.take_along_axis(keys, chosen, axis), axis)
    indices = tn.take_along_axis(chosen, order, axis)
    return tn.take_along_axis(t, indices, axis), indices


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements or slices along an axis, ascending, and what else is asked for."""
    t = tn.asarray(ar)
    if axis is not None:
        axis = as_axis(axis, t.ndim, "unique")
    by_slices = axis is not None and t.ndim > 1
    items = tn.moveaxis(t, axis or 0, 0) if by_slices else t.reshape(-1)
    count = len(items)
    order = tn.arange(count, device=t.device) if by_slices else tn.empty(0, int64, device=t.device)
    if by_slices and items.size:
        order = lexsort(items.reshape(count, math.prod(items.shape[1:])).T[::-1])
    elif not by_slices and (return_index or return_inverse):
        order = tn.argsort(items)
    ascending = items[order] if order.size else tn.sort(items, 0)
    starts = tn.ones(count, bool, device=t.device)
    differs = ascending[1:] != ascending[:-1]
    starts[1:] = differs.any(range(1, t.ndim)) if by_slices else differs
    if equal_nan and is_inexact(t) and not by_slices:
        starts[1:] &= ascending[:-1] == ascending[:-1]
    firsts = flatnonzero(starts)
    results = [tn.moveaxis(ascending[firsts], 0, axis) if axis else ascending[firsts]]
    if return_index:
        results.append(order[firsts])
    if return_inverse:
        inverse = tn.empty(count, int64, device=t.device)
        inverse[order] = tn.cumsum(starts) - 1
        results.append(inverse.reshape(t.shape) if axis is None else inverse)
    if return_counts:
        results.append(tn.diff(firsts, append=count))
    return tuple(results) if len(results) > 1 else results[0]


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Tensor:
    """The distinct elements of either tensor, ascending."""
    values: Tensor = unique(tn.concat(together(ar1, ar2), None))
    return values


def _sets(a: ArrayLike, b: ArrayLike, assume_unique: bool) -> list[Tensor]:
    return [t.reshape(-1) if assume_unique else unique(t) for t in together(a, b)]


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct elements of both tensors, ascending, and if asked their first positions."""
    if not return_indices:
        both = tn.sort(tn.concat(_sets(ar1, ar2, assume_unique)))
        return both[:-1][both[1:] == both[:-1]]
    (a, in_a), (b, in_b) = (unique(t, return_index=True) for t in together(ar1, ar2))
    order = tn.argsort(both := tn.concat([a, b]))
    shared = flatnonzero(both[order[1:]] == both[order[:-1]])
    return both[order[shared]], in_a[order[shared]], in_b[order[shared + 1] - a.size]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of the first tensor that are not in the second."""
    a, b = _sets(ar1, ar2, assume_unique)
    return a[tn.isin(a, b, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of just one of two tensors, ascending."""
    both = tn.sort(tn.concat(_sets(ar1, ar2, assume_unique)))
    if not both.size:
        return both
    differs = tn.pad(both[1:] != both[:-1], 1, constant_values=True)
    return both[differs[1:] & differs[:-1]]
