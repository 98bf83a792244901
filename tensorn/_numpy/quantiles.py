"""Medians and quantiles. Each sorts or partitions its rows, which puts NaN last, and picks.

The methods are those of Hyndman and Fan (1996), and NumPy's four variants of the linear one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.dtypes import float64, int64
from tensorn._array.hosting import on_host
from tensorn._array.operands import delivered
from tensorn._core.dispatch import apply
from tensorn._core.operands import among, are_plain, cast, is_inexact, kind, result_type
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import as_rows, at_least_single, inexact, real_only
from tensorn._numpy.primitives import PARTITION
from tensorn._typing import ArrayLike, Axes, Out

_LEAST_PARTED = 4096  # Elements in a row.

# Quantile q of n values is at n * q + offset + slope * q, counted from 0.
_LINES = {
    "interpolated_inverted_cdf": (-1, 0),
    "hazen": (-1 / 2, 0),
    "weibull": (-1, 1),
    "median_unbiased": (-2 / 3, 1 / 3),
    "normal_unbiased": (-5 / 8, 1 / 4),
}
_Rule = Callable[[Any, Tensor], Tensor]
_PICKS: dict[str, _Rule] = {
    "inverted_cdf": lambda n, q: tn.ceil(n * q - 1),
    "closest_observation": lambda n, q: tn.round(n * q) - 1,
    "lower": lambda n, q: tn.floor((n - 1) * q),
    "higher": lambda n, q: tn.ceil((n - 1) * q),
    "nearest": lambda n, q: tn.round((n - 1) * q),
}
_BLENDS: dict[str, _Rule] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (tn.floor((n - 1) * q) + tn.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (tn.ceil(n * q - 1) + tn.floor(n * q)) / 2,
}


def _sorted_rows(op: str, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows, and how many elements of each count."""
    if not rows.shape[-1]:
        rows = tn.full((*rows.shape[:-1], 1), math.nan, inexact(rows).dtype, device=rows.device)
    rows = tn.sort(rows)
    if op.startswith("nan") and is_inexact(rows):
        return rows, (rows == rows).sum(-1, keepdims=True)
    return rows, tn.full((1,) * rows.ndim, rows.shape[-1], device=rows.device)


def _picked(rows: Tensor, count: Tensor, places: Tensor) -> Tensor:
    return tn.take_along_axis(rows, tn.maximum(tn.minimum(cast(places, int64), count - 1), 0))


def _spoiled(op: str, rows: Tensor, result: Tensor) -> Tensor:
    if op.startswith("nan") or not is_inexact(rows):
        return result
    last = rows[..., -1:]
    return tn.where(tn.isnan(last), last, result)


def _sorted_median(rows: Tensor) -> Tensor:
    half, is_odd = divmod(rows.shape[-1], 2)
    rows = tn.sort(rows)
    middle = inexact(rows[..., half + is_odd - 1 : half + 1])
    return _spoiled("median", rows, middle.copy() if is_odd else middle.mean(-1, keepdims=True))


def _parted_median(rows: Tensor) -> Tensor:
    """Of long rows. What a sort would put beside the middle, or last, is the greatest of a side."""
    half, is_odd = divmod(rows.shape[-1], 2)
    rows = apply(PARTITION, (rows,), (half, False))
    result = inexact(rows[..., half : half + 1])
    if not is_odd:
        below = inexact(rows[..., :half].max(-1, keepdims=True))
        result = tn.concat([below, result], -1).mean(-1, keepdims=True)
    return _spoiled("median", rows[..., half:].max(-1, keepdims=True), result)


def _median(op: str, a: ArrayLike, axis: Axes, out: Out, keepdims: bool) -> Tensor:
    t = among(a, out)
    rows, kept = as_rows(t, axis, op)
    is_long = rows.shape[-1] >= _LEAST_PARTED and kind(t) != "c" and are_plain(rows)
    if is_long and (op == "median" or not tn.isnan(rows.max())):
        result = _parted_median(rows)
    elif rows.shape[-1] and (op == "median" or not is_inexact(rows)):
        result = _sorted_median(rows)
    else:
        rows, count = _sorted_rows(op, rows)
        middle = inexact(_picked(rows, count, tn.concat([count - 1, count], -1) >> 1))
        result = tn.where(count & 1, middle[..., :1], middle.mean(-1, keepdims=True))
    return delivered(result.reshape(kept if keepdims else rows.shape[:-1]), out)


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    """The middle element, or the mean of the two; NaN if there is one."""
    return _median("median", a, axis, out, keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    """The median of the elements that are not NaN."""
    return _median("nanmedian", a, axis, out, keepdims)


def _blended(rows: Tensor, count: Tensor, places: Tensor) -> Tensor:
    below = tn.floor(places)
    low, high = (at_least_single(inexact(_picked(rows, count, below + i))) for i in (0, 1))
    share, gap = places - below, high - low
    return tn.where(share < 0.5, low + gap * share, high - gap * (1 - share))


def _quantiles(op: str, whole: int, doc: str) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: Out = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
    ) -> Tensor:
        t = real_only(op, among(a, q, out))
        if weights is not None:
            options = {"method": method, "keepdims": keepdims, "weights": weights}
            return delivered(on_host(getattr(np, op), t, q, axis, **options), out)
        if method not in (methods := [*_LINES, *_PICKS, *_BLENDS]):
            raise ValueError(f"{op}: method must be one of {', '.join(methods)}, not {method!r}")
        given = real_only(op, among(q, t))
        if not ((given >= 0) & (given <= whole)).all():
            raise ValueError(f"{op}: q must be from 0 to {whole}")
        rows, kept = as_rows(t, axis, op)
        rows, count = _sorted_rows(op, rows)
        levels = cast(given, float64).reshape(-1) / whole
        if method in _PICKS:
            result = _picked(rows, count, _PICKS[method](count, levels))
        elif method == "linear" and whole == 1 and kind(given) != "f":
            result = _picked(rows, count, (count - 1) * levels)
        else:
            offset, slope = _LINES.get(method, (0, 0))
            rule = _BLENDS.get(method, lambda n, q: n * q + (offset + slope * q))
            dtype = result_type(rows, 0.0 if type(q) in (int, float) else inexact(given))
            result = cast(_blended(rows, count, rule(count, levels)), dtype)
        result = tn.moveaxis(_spoiled(op, rows, result), -1, 0)
        return delivered(result.reshape(given.shape + (kept if keepdims else rows.shape[:-1])), out)

    function.__name__, function.__qualname__, function.__doc__ = op, op, doc
    return function


quantile = _quantiles("quantile", 1, "The values below which the shares `q` of the elements lie.")
percentile = _quantiles("percentile", 100, "As `quantile`, with `q` from 0 to 100.")
nanquantile = _quantiles("nanquantile", 1, "The quantiles of the elements that are not NaN.")
nanpercentile = _quantiles("nanpercentile", 100, "As `nanquantile`, with `q` from 0 to 100.")
