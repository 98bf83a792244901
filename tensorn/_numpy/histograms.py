"""Counting elements, or summing their weights, by the bin that each falls in."""

import math
import operator
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.dtypes import float64, int64
from tensorn._array.hosting import on_host
from tensorn._array.selection import as_integers
from tensorn._core.arguments import as_shape
from tensorn._core.dispatch import apply
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among, cast, kind, result_type, together
from tensorn._core.primitives.index import scatter_add
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import real_only, vector
from tensorn._numpy.primitives import FOLD_AT, can_fold
from tensorn._typing import ArrayLike, DType


def _tally(places: Tensor, size: int, weights: Tensor | None, dtype: DType = float64) -> Tensor:
    dtype = int64 if weights is None else dtype
    addends = tn.ones((), int64, device=places.device) if weights is None else cast(weights, dtype)
    shape = as_shape(size, dtype, "bincount")
    if size and can_fold("add", addends, places):  # It copies its start, so one zero will do.
        start = tn.broadcast_to(tn.zeros(1, dtype), shape)
        found: Tensor = apply(FOLD_AT, (start, places, addends), ("add",))
        return found
    totals = tn.zeros(shape, dtype, device=places.device)
    scatter_add(totals, places, addends)
    return totals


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
    if operator.index(minlength) < 0:
        raise ValueError(f"bincount: minlength must not be negative, got {minlength}")
    most = int(cast(t, int64).view("uint64").max()) if t.size else -1  # A negative one is greatest.
    if most >> 63 > 0 and t.min() < 0:
        raise ValueError(f"bincount: the elements must not be negative, got {t.min()}")
    w = _weights_for("bincount", weights, t)
    return _tally(t, max(most + 1, minlength), None if w is None else real_only("bincount", w))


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
    return _edges("histogram_bin_edges", among(a, weights), bins, range, weights)


def _places(t: Tensor, edges: Tensor) -> Tensor:
    """Bins counted from 1. What is below them is at 0, and NaN and what is above come last."""
    places = tn.searchsorted(edges, t, "right")
    return places.sub_(t == edges[-1]) if edges.size else places


def _even_places(t: Tensor, edges: Tensor) -> Tensor:
    """As `_places`, with NaN at 0. Arithmetic comes within one bin, and the edges decide."""
    low, high, count = float(edges[0]), float(edges[-1]), edges.size - 1
    scale = count / (high - low)
    if t.size < 16 * count or not 0 < scale < math.inf:
        return _places(t, edges)
    ends = tn.concat([edges[1:-1], tn.nextafter(edges[-1:], math.inf)])
    guess = (cast(t, float64) - low).mul_(scale).clip(0, count - 1)
    places = tn.where(guess == guess, guess, 0, out=guess).astype(int64)
    return places.add_((t >= edges[places]).view("uint8") + (t >= ends[places]))


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, Tensor]:
    """The count or the weight in each bin, and the bins' edges. The last bin has both its edges."""
    t = among(a, weights, bins)
    w, edges = _weights_for("histogram", weights, t), _edges("histogram", t, bins, range, weights)
    wide = None if w is None else w.dtype if kind(w) in "iu" else result_type(w, float64)
    find = _places if np.ndim(bins) else _even_places
    totals = _tally(find(t.reshape(-1), edges), edges.size + 1, w, wide)[1:-1]
    totals = totals if w is None else cast(totals, w.dtype)
    if density:
        totals = totals / cast(tn.diff(edges), float64) / totals.sum()
    return totals, edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, which are a matrix's rows or a list with each coordinate."""
    op, points = "histogramdd", among(sample, weights)
    if not (hasattr(sample, "shape") and points.ndim == 2):
        points = points.reshape(1, -1).T if points.ndim < 2 else points.T
    if points.ndim != 2:
        raise ValueError(f"{op}: the points must be a matrix, got shape {points.shape}")
    count = points.shape[1]
    bins = list(bins) if np.iterable(bins) else [bins] * count
    limits = [None] * count if range is None else list(range)
    if len(bins) != count or len(limits) != count:
        raise ValueError(f"{op}: bins and range need an entry for each of {count} coordinates")
    edges = [  # Within a given range they are float64, whatever the points are.
        _edges(op, column if ends is None else cast(real_only(op, column)[:0], float64), n, ends)
        for column, n, ends in zip(points.T, bins, limits, strict=True)
    ]
    places = tn.zeros(len(points), int64, device=points.device)
    for column, each in zip(points.T, edges, strict=True):
        places = places * (each.size + 1) + _places(column, each)
    shape = [each.size + 1 for each in edges]
    totals = _tally(places, math.prod(shape), _weights_for(op, weights, places))
    totals = totals.reshape(shape)[(slice(1, -1),) * count].astype(float64)
    if density:
        total = totals.sum()
        for widths in tn.meshgrid(*map(tn.diff, edges), sparse=True, indexing="ij"):
            totals = totals / widths
        totals = totals / total
    return totals, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The histogram of points in a plane, and the edges along each axis."""
    if np.iterable(bins) and len(list(bins)) != 2:
        bins = [bins, bins]
    totals, (across, down) = histogramdd(tn.stack([x, y], 1), bins, range, density, weights)
    return totals, across, down
