"""Copies in which elements are repeated, rotated or masked."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from tensorn._array.blocks import LONG_RUN
from tensorn._array.creation import arange
from tensorn._array.dtypes import int64
from tensorn._array.selection import as_integers, count_nonzero, diff
from tensorn._array.shaping import along, broadcast_arrays, expand_dims
from tensorn._core.arguments import as_axis, as_shape
from tensorn._core.dispatch import asarray, concat
from tensorn._core.operands import among
from tensorn._core.primitives.index import flatnonzero
from tensorn._core.primitives.map import where
from tensorn._core.primitives.rows import cumsum
from tensorn._core.primitives.views import broadcast_to, strided
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, DeviceLike, Shape

_FEW, _MOST_GATHERED = 4096, 65536  # Elements.
_SPARSE = 8  # With so many counts to each that is not 0, it pays to drop the others first.


def _stretched(t: Tensor, axis: int, count: int, at: int) -> Tensor:
    """A copy in which an axis is merged with a new one at `at`, along which elements repeat."""
    shape = t.shape
    copies = broadcast_to(expand_dims(t, at), (*shape[:at], count, *shape[at:])).clone()
    return copies.reshape(*shape[:axis], shape[axis] * count, *shape[axis + 1 :])


def repeat(x: ArrayLike, /, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    """Each element along an axis, or of the flattened tensor, several times in a row.

    `repeats` is one count, or a vector with a count for each element.
    """
    t = among(x, repeats)
    if axis is None:
        t, axis = t.reshape(-1), 0
    axis = as_axis(axis, t.ndim, "repeat")
    may_be_sparse = type(repeats) is not int and t.ndim == 1 and t.size > _FEW
    if not may_be_sparse and (found := short.repeat(t, repeats, axis)) is not None:
        return found
    if type(repeats) is int and 0 <= repeats < 2**31:
        return _stretched(t, axis, repeats, axis + 1)
    counts = as_integers(repeats, "repeat: the counts").astype(int64, copy=False)
    if counts.shape not in ((), (1,), (t.shape[axis],)):
        raise ValueError(
            f"repeat: counts of shape {counts.shape} do not fit axis {axis} of shape {t.shape}"
        )
    if t.device.type == "cpu" and (t.size <= _MOST_GATHERED or t.size == counts.size):
        if counts.size > _FEW and count_nonzero(counts) * _SPARSE <= counts.size:
            used = flatnonzero(counts)
            t, counts = t[along(axis, used)], counts[used]
        found = short.repeat(t.contiguous(), counts.contiguous(), axis)
        if found is not None:
            return found
    if counts.size and counts.min() < 0:
        raise ValueError(f"repeat: a count must not be negative, got {counts.min()}")
    if counts.size == 1:
        return _stretched(t, axis, counts.item(), axis + 1)
    if counts.sum(dtype=float) >= 2**62:
        raise ValueError("repeat: the result would be too large")
    used = flatnonzero(counts)
    lengths = counts[used]
    shape = as_shape(counts.sum().item(), int64, "repeat")
    if 0 < used.size * LONG_RUN <= shape[0]:
        runs = [
            broadcast_to(
                t[along(axis, slice(i, i + 1))], (*t.shape[:axis], n, *t.shape[axis + 1 :])
            )
            for i, n in zip(used.tolist(), lengths.tolist(), strict=True)
        ]
        return concat(runs, axis)
    # Where a run starts, the index steps from the last element that was used to the next.
    steps = zeros(shape, int64, device=counts.device)
    steps[cumsum(lengths) - lengths] = diff(used, prepend=0)
    return t[along(axis, cumsum(steps).to(t.device))]


def tile(x: ArrayLike, /, reps: Shape) -> Tensor:
    """Copies of `x` side by side, so many along each of the last axes."""
    t, counts = asarray(x), as_shape(reps, None, "tile")
    if len(counts) > t.ndim:
        t = t[(None,) * (len(counts) - t.ndim) + (...,)]
    if counts.count(1) == len(counts):
        return t.clone()
    # Long rows are copied once, straight to their places. So are few, which spares steps.
    if t.ndim <= 4 and (t.shape[-1] >= 64 or t.size * math.prod(counts) <= _FEW):
        spread: list[int] = []
        tiled = []
        for count, size in zip((1,) * (t.ndim - len(counts)) + counts, t.shape, strict=True):
            spread += count, size
            tiled.append(count * size)
        return broadcast_to(t[(None, slice(None)) * t.ndim], spread).clone().reshape(tiled)
    for axis, count in zip(reversed(range(t.ndim)), reversed(counts), strict=False):
        if count != 1:
            t = _stretched(t, axis, count, axis)
    return t


def _integers(value: Any) -> list[int]:
    several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return [operator.index(each) for each in (value if several else [value])]


def _rolled(t: Tensor, steps: int, axis: int) -> Tensor:
    cut = -steps % (t.shape[axis] or 1)
    return concat([t[along(axis, slice(cut, None))], t[along(axis, slice(cut))]], axis)


def _rolled_at_once(t: Tensor, shifts: list[int], axes: list[int]) -> Tensor:
    """Each corner is copied to its place, where rolling one axis after another would copy all."""
    moves = [[(slice(None), slice(None))]] * t.ndim
    for steps, axis in zip(shifts, axes, strict=True):
        cut = -steps % t.shape[axis]
        start = t.shape[axis] - cut
        moves[axis] = [(slice(start), slice(cut, None)), (slice(start, None), slice(cut))]
    result = empty(t.shape, t.dtype, device=t.device)
    for corner in itertools.product(*moves):
        to, source = zip(*corner, strict=True)
        result[to] = t[source]
    return result


def roll(x: ArrayLike, /, shift: Shape, axis: Axes = None) -> Tensor:
    """Elements moved along some axes, or in row-major order; those that fall off come round."""
    t = asarray(x)
    if axis is None and t.ndim != 1:
        return roll(t.reshape(-1), shift, 0).reshape(t.shape)
    axis = 0 if axis is None else axis
    if type(shift) is int and type(axis) is int:
        return _rolled(t, shift, as_axis(axis, t.ndim, "roll"))
    shifts, axes = _integers(shift), [as_axis(each, t.ndim, "roll") for each in _integers(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"roll: {len(shifts)} shifts do not fit {len(axes)} axes")
    if 1 < len(set(axes)) == len(axes) < 4 and t.size > _MOST_GATHERED:
        return _rolled_at_once(t, shifts, axes)
    for steps, each in zip(shifts, axes, strict=True):
        t = _rolled(t, steps, each)
    return t if axes else t.clone()


def meshgrid(
    *arrays: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """The coordinates of every point of a grid, from a vector for each of its axes.

    With `indexing="ij"` vector i runs along axis i; "xy" exchanges the first two. With `sparse`
    the results are left to broadcast, and without `copy` they are views.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", got {indexing!r}')
    ndim = len(arrays)
    lines = []
    for i, vector in enumerate(among(each, *arrays) for each in arrays):
        axis = 1 - i if indexing == "xy" and i < 2 <= ndim else i
        lines.append(vector.reshape(*[1] * axis, vector.size, *[1] * (ndim - axis - 1)))
    return tuple(
        grid.clone() if copy else grid for grid in (lines if sparse else broadcast_arrays(*lines))
    )


def triangle_mask(rows: int, cols: int, k: int, upper: bool, device: DeviceLike) -> Tensor:
    """What `triu` or `tril` keeps, as a view of one bool for each diagonal."""
    k = max(-rows - 1, min(operator.index(k), cols + 1))
    diagonals = arange(-rows, cols + 1, device=device)
    return strided((diagonals >= k if upper else diagonals <= k)[rows:], (rows, cols), (-1, 1))


def _triangle(op: str, x: ArrayLike, k: int) -> Tensor:
    t = asarray(x)
    if t.ndim > 1 and 0 < abs(t.strides[-2]) < abs(t.strides[-1]) and t.device.type == "cpu":
        t = t.contiguous()  # It is quicker to turn it at once than beside a mask.
    if (found := short.triangle(t, k, op == "triu")) is not None:
        return found
    if t.ndim == 0:
        raise ValueError(f"{op}: a 0-d tensor has no triangle")
    rows, cols = (t.shape[-1], *t.shape)[-2:]  # A vector stands for each row of a square.
    kept = triangle_mask(rows, cols, k, op == "triu", t.device)
    return where(kept.contiguous() if t.ndim > 2 else kept, t, False)


def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """A copy of each matrix with zeros above diagonal `k`; the main one is 0, and 1 is above it."""
    return _triangle("tril", x, k)


def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """A copy of each matrix with zeros below diagonal `k`; the main one is 0, and 1 is above it."""
    return _triangle("triu", x, k)
