"""Functions of sampled signals: derivatives, integrals, interpolation and polynomials."""

import math
import operator
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import check_cast, float64, int64
from tensorn._array.operands import delivered
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axes, as_axis
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among, cast, is_inexact, result_type, together
from tensorn._core.shortcuts import functions as short
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, inexact, real_only, vector
from tensorn._typing import ArrayLike, Axes


def _derivative(t: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """The slope of the parabola through each point and its neighbours."""
    f, result = t.swapaxes(0, axis), tn.empty_like(t)
    shares: tuple[Any, Any] = (0.5, 0.5)  # Of each outer gap, in the span of three samples.
    if type(spacing) not in NUMBERS and (spacing := inexact(among(spacing, f))).ndim:
        if spacing.shape != f.shape[:1]:
            raise ValueError(f"gradient: coordinates {spacing.shape} do not fit {len(f)} samples")
        gaps = tn.diff(spacing).reshape(-1, *[1] * (f.ndim - 1))
        # With even gaps a sample has no part in its own slope, so a NaN there must not show.
        even = False if is_differentiated(gaps) else (gaps == gaps[0]).all()
        if t.device.type == "cpu" and even:
            return _derivative(t, axis, gaps[0].reshape(()), edge_order)
        before, after = gaps[:-1], gaps[1:]
        slopes, spans = tn.diff(f, axis=0) / gaps, before + after
        middle = (slopes[:-1] * after + slopes[1:] * before) / spans
        if t.device.type != "cpu" or tn.isnan(middle).any():  # A GPU is not waited for.
            # An infinite sample is in both slopes, where it would cancel itself.
            back, ahead = after / before, before / after
            weighed = (f[2:] * ahead + f[1:-1] * (back - ahead) - f[:-2] * back) / spans
            middle = tn.where(middle == middle, middle, weighed)
            middle = tn.where(even, (f[2:] - f[:-2]) / spans, middle)
        starts, ends = slopes[:2], slopes[-2:]
        if edge_order == 2:
            shares = gaps[:1] / spans[:1], gaps[-1:] / spans[-1:]
    else:
        middle = (f[2:] - f[:-2]) / (2.0 * spacing)
        n = edge_order
        starts, ends = (f[1 : n + 1] - f[:n]) / spacing, (f[-n:] - f[-n - 1 : -1]) / spacing
    first, last = starts[:1], ends[-1:]
    if edge_order == 2:  # A chord has the parabola's slope halfway along it.
        first = first + (first - starts[1:]) * shares[0]
        last = last + (last - ends[:1]) * shares[1]
    tn.concat([first, middle, last], out=result.swapaxes(0, axis))
    return result


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """Finite differences along each axis, given a spacing or the coordinates along each."""
    t = inexact(among(f, *varargs))
    axes = as_axes(axis, t.ndim, "gradient")
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and tn.asarray(spacings[0]).ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(varargs)} spacings do not fit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order!r}")
    if any(t.shape[i] <= edge_order for i in axes):
        raise ValueError(f"gradient: needs {edge_order + 1} samples on each axis, got {t.shape}")
    results = tuple(_derivative(t, i, h, edge_order) for i, h in zip(axes, spacings, strict=True))
    return results[0] if len(results) == 1 else results


@tn.fuse
def _area(right: Tensor, left: Tensor, widths: ArrayLike, axis: int) -> Tensor:
    return tn.sum((right + left) * widths / 2.0, axis)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """The integral by the trapezoid rule, of samples at `x`, or `dx` apart."""
    t = among(y, x, dx)
    axis = as_axis(axis, t.ndim, "trapezoid")
    later = t.ndim - axis - 1  # Counted from the end, the axis stays put under broadcasting.
    if x is not None:
        x = among(x, t)
        dx = tn.diff(x[(..., *[None] * later)] if x.ndim == 1 else x, axis=-1 - later)
    return _area(t[along(axis, slice(1, None))], t[along(axis, slice(-1))], dx, -1 - later)


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Tensor:
    """The differences of the flattened elements, with some numbers before and after."""
    t = among(ary, to_end, to_begin).reshape(-1)
    if to_begin is None and to_end is None:
        return t[1:] - t[:-1]
    parts = [among(each, t) for each in (to_begin, t[1:] - t[:-1], to_end) if each is not None]
    for part in parts:
        check_cast(part.dtype, t.dtype, "same_kind", "ediff1d")
    return tn.concat([cast(part, t.dtype) for part in parts], None)


def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Tensor:
    """The signal with whole periods added wherever it jumps by more than `discont`."""
    t = among(p, discont, period)
    axis = as_axis(axis, t.ndim, "unwrap")
    jumps = tn.diff(t, axis=axis)
    result = t.astype(result_type(jumps, period))
    half = period / 2 if is_inexact(result) else period // 2
    least = (jumps + half) % period - half
    if is_inexact(result) or period % 2 == 0:  # Half a period keeps its direction.
        least = tn.where((least == -half) & (jumps > 0), half, least)
    shifts = tn.where(abs(jumps) < (period / 2 if discont is None else discont), 0, least - jumps)
    later = along(axis, slice(1, None))
    result[later] = result[later] + tn.cumsum(shifts, axis)
    return result


def _between(at: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Only the knots around each point are read. The outer pieces are level, and have no width."""
    piece = tn.searchsorted(knots, at, "right")
    low, high = tn.maximum(piece - 1, 0), tn.minimum(piece, knots.size - 1)
    start, end, level, ahead = knots[low], knots[high], values[low], values[high]
    inside = at.clip(knots[0], knots[-1])
    slope = (ahead - level) / tn.where(low == high, 1, end - start)
    result = slope * (inside - start) + level
    # An infinity must not spoil a knot, a level piece, or a piece whose other end is finite.
    if at.device.type != "cpu" or tn.isnan(result).any():  # A GPU is not waited for.
        backwards = tn.where(level == ahead, level, slope * (inside - end) + ahead)
        mended = tn.where(inside == start, level, tn.where(at == at, backwards, at))
        result = tn.where(result == result, result, mended)
    return result


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: float | None = None,
) -> Tensor:
    """The values at `x` of the straight lines through the points `(xp, fp)`; `xp` must ascend."""
    if left is right is period is None and (found := short.interp(x, xp, fp)) is not None:
        return found
    at, knots, values = together(among(x, xp, fp, left, right, period), xp, fp)
    at, knots = (cast(real_only("interp", t), float64) for t in (at, knots))
    values = cast(values, result_type(values, float64))
    if vector("interp", "xp", knots).shape != values.shape or not knots.size:
        raise ValueError(
            f"interp: xp {knots.shape} and fp {values.shape} must match, and not be empty"
        )
    if period is not None:
        if period == 0:
            raise ValueError("interp: the period must not be 0")
        period, left, right = abs(period), None, None
        at, order = at % period, tn.argsort(knots % period)
        knots, values = knots[order] % period, values[order]
        knots = tn.concat([knots[-1:] - period, knots, knots[:1] + period])
        values = tn.concat([values[-1:], values, values[:1]])
    if knots.size <= 16 * at.size:  # Fewer points would not repay a copy of the whole table.
        knots, values = knots.contiguous(), values.contiguous()
    result = short.interp(at := at.contiguous(), knots, values)
    result = _between(at, knots, values) if result is None else result
    if left is not None:
        result = tn.where(at < knots[0], left, result)
    if right is not None:
        result = tn.where(at > knots[-1], right, result)
    return delivered(result)


def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The polynomial with these coefficients, the highest power's first, at `x`."""
    coefficients, t = together(p, x)
    result = tn.zeros_like(t)
    for each in coefficients:
        result = tn.fused_mul_add(result, t, each)
    return result


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are the powers of a vector, from `N - 1` down to 0."""
    t = vector("vander", "x", tn.asarray(x))
    factors = tn.ones(
        (t.size, t.size if N is None else operator.index(N)), result_type(t, int64), device=t.device
    )
    factors[:, 1:] = t[:, None]
    powers = tn.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].clone()
