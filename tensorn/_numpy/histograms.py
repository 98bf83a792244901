"""Counting elements, or summing their weights, by the bin that each falls in."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.blocks import blocks_of
from tensorn._array.dtypes import float64, int64
from tensorn._array.hosting import on_host
from tensorn._array.selection import as_integers
from tensorn._core.arguments import as_shape
from tensorn._core.dispatch import apply
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among, cast, in_common_dtype, kind, result_type, together
from tensorn._core.primitives.index import scatter_add
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, real_only, vector
from tensorn._numpy.primitives import FOLD_AT, can_fold
from tensorn._typing import ArrayLike, DType

_Finder = Callable[..., Tensor]
_SCALARS = (*NUMBERS, np.generic)
_FEW_TO_WIDEN = 8192  # Elements, which are quicker to count from a copy in int64.
_FEW_TO_SEARCH = 2048  # Elements, which are found sooner than edges are seen to be even.
_UNSIGNED = {bits: f"uint{bits}" for bits in (8, 16, 32, 64)}


def _tally(
    find: _Finder | None,
    columns: Sequence[Tensor],
    size: int,
    weights: Tensor | None,
    dtype: DType = float64,
) -> Tensor:
    """The totals at the places that `find` gives for each block of the columns, or at the first."""
    dtype, lead = int64 if weights is None else dtype, columns[0]
    addends = (
        tn.ones((), int64, device=lead.device) if weights is None else cast(weights[:1], dtype)
    )
    shape = as_shape(size, dtype, "bincount")
    # A fold copies its start. So one zero will do, and a block should be much the longer.
    folds = size and can_fold("add", addends, *columns)
    totals = (
        tn.broadcast_to(tn.zeros(1, dtype), shape)
        if folds
        else tn.zeros(shape, dtype, device=lead.device)
    )
    is_ready = find is None and lead.dtype is int64 and weights is None
    blocks = blocks_of(lead, lead.size if is_ready else 16 * size)
    for block in blocks:
        parts = [each[block] for each in columns] if len(blocks) > 1 else columns
        places = find(*parts) if find else parts[0]
        addends = addends if weights is None else cast(weights[block], dtype)
        if folds:
            totals = apply(FOLD_AT, (totals, places, addends), ("add",))
        else:
            scatter_add(totals, places, addends)
    return totals


def _tensors_in(*options: Any) -> Iterator[Any]:
    """Whatever in `bins` and `range`, which may be nests, has a say in the device."""
    for each in options:
        if type(each) in (list, tuple):
            yield from _tensors_in(*(item for item in each if not isinstance(item, _SCALARS)))
        elif hasattr(each, "shape"):
            yield each


def _weights_for(op: str, weights: ArrayLike, t: Tensor) -> Tensor | None:
    if weights is None:
        return None
    w = among(weights, t)
    if w.shape != t.shape:
        raise ValueError(f"{op}: the weights have shape {w.shape}, not {t.shape}")
    return w.reshape(-1)


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 on occurs, or the float64 sum of its weights."""
    if (found := short.bincount(x, weights, minlength)) is not None:
        return found
    t = as_integers(vector("bincount", "x", among(x, weights)), "bincount: the elements")
    is_narrow = t.itemsize < 8 and t.size <= _FEW_TO_WIDEN
    if is_narrow and (found := short.bincount(cast(t, int64), weights, minlength)) is not None:
        return found
    if operator.index(minlength) < 0:
        raise ValueError(f"bincount: minlength must not be negative, got {minlength}")
    bits = 8 * t.itemsize
    most = int(t.view(_UNSIGNED[bits]).max()) if t.size else -1  # A negative one is greatest.
    if most >> (bits - 1) > 0 and t.min() < 0:
        raise ValueError(f"bincount: the elements must not be negative, got {t.min()}")
    w = _weights_for("bincount", weights, t)
    w = None if w is None else real_only("bincount", w)
    size = max(most + 1, minlength)
    if w is None and size <= 2 * t.size and (found := short.count(t, size)) is not None:
        return found
    return _tally(None, [t], size, w)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The bin of each element, among edges that ascend or descend."""
    t, edges = (real_only("digitize", each) for each in together(x, bins))
    side = "left" if right else "right"
    if not (vector("digitize", "bins", edges)[1:] < edges[:-1]).any():
        return tn.searchsorted(edges, t, side)
    if (edges[1:] > edges[:-1]).any():
        raise ValueError("digitize: the bins must ascend or descend")
    return edges.size - tn.searchsorted(edges[::-1], t, side)


def _edges(op: str, t: Tensor, bins: Any, limits: Any, weights: ArrayLike = None) -> Tensor:
    real_only(op, t)
    if isinstance(bins, str):
        edges: Tensor = on_host(np.histogram_bin_edges, t, bins, limits, weights)
        return edges
    if np.ndim(bins):
        edges = vector(op, "bins", among(bins, t))
        if (edges[:-1] > edges[1:]).any():
            raise ValueError(f"{op}: the bins must ascend")
        return edges
    if limits is None and is_differentiated(t):
        raise TypeError(
            f"grad: {op} has no gradient for edges that follow the data; pass a range, the edges "
            "or stop_gradient(x)"
        )
    # NumPy's edges depend only on the dtype and the extremes, so it is shown no more.
    if limits is None and t.size:
        ends = tn.stack([t.min(), t.max()])
    else:
        ends = tn.empty(0, t.dtype, device=t.device)
    if kind(ends) == "b" or ends.dtype.kind == "V":
        ends = ends.astype("uint8" if kind(ends) == "b" else "float32")
    return tn.asarray(on_host(np.histogram_bin_edges, ends, bins, limits))


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None
) -> Tensor:
    """The edges that `histogram` would use."""
    t = among(a, weights, *_tensors_in(bins, range))
    return _edges("histogram_bin_edges", t, bins, range, weights)


def _places(t: Tensor, edges: Tensor) -> Tensor:
    """Bins counted from 1. What is below them is at 0, and NaN and what is above come last."""
    places = tn.searchsorted(edges, t, "right")
    return places.sub_(t == edges[-1]) if edges.size else places


def _even_grid(edges: Tensor) -> tuple[float, float] | None:
    """The first edge and the bins to a unit, if every edge is within a quarter bin of that grid."""
    low, high, count = float(edges[0]), float(edges[-1]), edges.size - 1
    most = math.inf if kind(edges) == "f" else 2.0**53  # Integers must be exact in float64.
    if not -most < low < high < most or not 0 < (scale := count / (high - low)) < math.inf:
        return None
    misses = (cast(edges, float64) - low) * scale - tn.arange(count + 1, device=edges.device)
    return (low, scale) if abs(misses).max() < 0.25 else None


def _finder(edges: Tensor, elements: int) -> _Finder:
    """As `_places`, but NaN may be at 0. If the bins are even, arithmetic comes within one of the
    right bin, and the edges decide."""
    count = edges.size - 1
    is_worth_it = count > 0 and elements >= _FEW_TO_SEARCH + 16 * count and kind(edges) != "c"
    grid = _even_grid(edges) if is_worth_it and not is_differentiated(edges) else None
    if grid is None:
        return partial(_places, edges=edges)
    (low, scale), edges = grid, cast(edges, float64).contiguous()
    starts, ends = edges[:-1], tn.concat([edges[1:-1], tn.nextafter(edges[-1:], math.inf)])

    def find(part: Tensor) -> Tensor:
        t = cast(part, float64).contiguous()
        if (places := short.find_bins(t, starts, ends, scale)) is not None:
            return places
        guess = (t - low).mul_(scale).clip(0, count - 1)
        places = tn.where(guess == guess, guess, 0, out=guess).astype(int64)
        return places.add_((t >= starts[places]).view("uint8") + (t >= ends[places]))

    return find


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, Tensor]:
    """The count or the weight in each bin, and the bins' edges. The last bin has both its edges."""
    t = among(a, weights, *_tensors_in(bins, range))
    w, edges = _weights_for("histogram", weights, t), _edges("histogram", t, bins, range, weights)
    wide = None if w is None else w.dtype if kind(w) in "iu" else result_type(w, float64)
    totals = _tally(_finder(edges, t.size), [t.reshape(-1)], edges.size + 1, w, wide)[1:-1]
    totals = totals if w is None else cast(totals, w.dtype)
    if density:
        totals = totals / cast(tn.diff(edges), float64) / totals.sum()
    return totals, edges


def _of_points(
    columns: list[Tensor], bins: Any, range: Any, density: bool | None, weights: ArrayLike
) -> tuple[Tensor, list[Tensor]]:
    op, count = "histogramdd", len(columns)
    bins = list(bins) if np.iterable(bins) else [bins] * count
    limits = [None] * count if range is None else list(range)
    if len(bins) != count or len(limits) != count:
        raise ValueError(f"{op}: bins and range need an entry for each of {count} coordinates")
    edges = [  # Within a given range they are float64, whatever the points are.
        _edges(op, column if ends is None else cast(real_only(op, column)[:0], float64), n, ends)
        for column, n, ends in zip(columns, bins, limits, strict=True)
    ]
    shape = [each.size + 1 for each in edges]
    finders = [_finder(each, columns[0].size) for each in edges]

    def find(*parts: Tensor) -> Tensor:
        places = finders[0](parts[0])
        for part, size, finder in zip(parts[1:], shape[1:], finders[1:], strict=True):
            places = places.mul_(size).add_(finder(part))
        return places

    totals = _tally(find, columns, math.prod(shape), _weights_for(op, weights, columns[0]))
    totals = totals.reshape(shape)[(slice(1, -1),) * count].astype(float64)
    if density:
        total = totals.sum()
        for widths in tn.meshgrid(*map(tn.diff, edges), sparse=True, indexing="ij"):
            totals = totals / widths
        totals = totals / total
    return totals, edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, which are a matrix's rows or a list with each coordinate."""
    points = among(sample, weights, *_tensors_in(bins, range))
    if not (hasattr(sample, "shape") and points.ndim == 2):
        points = points.reshape(1, -1).T if points.ndim < 2 else points.T
    if points.ndim != 2 or not points.shape[1]:
        raise ValueError(
            f"histogramdd: the points must be a matrix with columns, got shape {points.shape}"
        )
    return _of_points(list(points.T), bins, range, density, weights)


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The histogram of points in a plane, and the edges along each axis."""
    first = among(x, y, weights, *_tensors_in(bins, range))
    columns = in_common_dtype(first, among(y, first))
    if first.ndim != 1 or first.shape != columns[1].shape:
        raise ValueError(
            f"histogram2d: x and y must be vectors of one length, got shapes {first.shape} and "
            f"{columns[1].shape}"
        )
    if np.iterable(bins) and len(list(bins)) != 2:
        bins = [bins, bins]
    totals, (across, down) = _of_points(columns, bins, range, density, weights)
    return totals, across, down
