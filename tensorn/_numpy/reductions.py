"""Reductions over some of the elements, those that skip NaN, and weighted statistics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.dtypes import float32, float64
from tensorn._array.operands import delivered
from tensorn._core.arguments import as_axes, as_dtype
from tensorn._core.operands import (
    among,
    cast,
    dtype_of,
    is_inexact,
    kind,
    kind_of,
    result_type,
)
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import at_least_single, inexact, number_or, vector
from tensorn._typing import ArrayLike, Axes, DType, Out

Fold = Callable[..., Tensor]

_IDENTITIES = {"sum": False, "prod": True, "any": False, "all": True}
_STEPS = {"sum": tn.add, "prod": tn.multiply, "min": tn.minimum, "max": tn.maximum}


def as_mask(op: str, where: ArrayLike, t: Tensor) -> Tensor:
    mask = among(where, t)
    if kind(mask) != "b" and hasattr(where, "dtype"):
        raise TypeError(f"{op}: where must hold bools, got {mask.dtype}")
    return cast(mask, bool)


def _selection(op: str, where: ArrayLike, t: Tensor) -> Tensor:
    return tn.broadcast_to(as_mask(op, where, t), t.shape)


def dtype_for(t: Tensor, dtype: DType, out: Out) -> DType:
    """What to fold in: the dtype that was asked for, or else that of a wider destination."""
    if dtype is not None or not isinstance(out, Tensor | np.ndarray):
        return dtype
    given = dtype_of(out)
    return given if given is not t.dtype and result_type(t, given) is given else None


def fold_where(
    fold: Fold,
    x: ArrayLike,
    axis: Axes,
    dtype: DType,
    out: Out,
    keepdims: bool,
    initial: ArrayLike,
    where: ArrayLike,
) -> Tensor:
    """`sum`, `prod`, `min`, `max`, `any` or `all` of `initial` and what a mask selects."""
    op, t = fold.__name__, among(x, where, out, initial)
    if op in ("sum", "prod") and (wider := dtype_for(t, dtype, out)) is not None:
        dtype = wider if kind_of(dtype_of(wider)) in "fc" else dtype
    if where is not True:
        if initial is None and op not in _IDENTITIES:
            raise ValueError(f"{op}: has no identity, so `where` needs `initial`")
        filler = _IDENTITIES[op] if op in _IDENTITIES else cast(among(initial, t), t.dtype)
        t = tn.where(_selection(op, where, t), t, filler)
    if op not in _IDENTITIES and not t.size:
        result = tn.full_like(t.sum(axis, keepdims=keepdims), initial, t.dtype)
    else:
        result = fold(t, axis, keepdims=keepdims, **({} if dtype is None else {"dtype": dtype}))
    if initial is not None:
        start = tn.asarray(initial, result.dtype, device=t.device).reshape(())
        result = _STEPS[op](start, result)
    return delivered(result, out)


def _mean_and_count(t: Tensor, mask: Tensor, axis: Axes, keepdims: bool) -> tuple[Tensor, Tensor]:
    total = tn.where(mask, t, False).sum(axis, keepdims=keepdims)
    count = cast(mask.sum(axis, keepdims=keepdims), tn.finfo(total).dtype)
    return total / count, count


def mean_where(
    x: ArrayLike, axis: Axes, dtype: DType, out: Out, keepdims: bool, where: ArrayLike
) -> Tensor:
    t = among(x, where, out)
    if is_inexact(t):
        dtype = dtype_for(t, dtype, out)
    dtype = (t.dtype if is_inexact(t) else float64) if dtype is None else dtype
    wide = at_least_single(inexact(cast(t, dtype)))
    mean = _mean_and_count(wide, _selection("mean", where, t), axis, keepdims)[0]
    return delivered(cast(mean, dtype), out)


def spread_where(
    op: str,
    x: ArrayLike,
    axis: Axes,
    dtype: DType,
    out: Out,
    ddof: float,
    keepdims: bool,
    where: ArrayLike,
    mean: ArrayLike,
) -> Tensor:
    """The variance or standard deviation of what a mask selects, about its mean or another."""
    t = among(x, where, out, mean)
    t = inexact(cast(t, dtype_for(t, dtype, out) if kind(t) == "f" else dtype))
    wide, mask = at_least_single(t), _selection(op, where, t)
    if mean is None:
        mean = _mean_and_count(wide, mask, axis, True)[0]
    deviations = tn.where(mask, wide - mean, 0)
    free = mask.sum(axis, keepdims=keepdims) - float(ddof)
    free = cast(tn.where(free > 0, free, math.nan if op[:3] == "nan" else 0), tn.finfo(wide).dtype)
    if op.endswith("std"):  # A norm has a gradient at 0.
        result = tn.norm(deviations, axis=axis, keepdims=keepdims) / tn.sqrt(free)
    else:
        result = (deviations * deviations.conj()).real.sum(axis, keepdims=keepdims) / free
    return delivered(cast(result, tn.finfo(t).dtype), out)


def _without_nan(t: Tensor, filler: ArrayLike) -> Tensor:
    return number_or(t, filler) if is_inexact(t) else t


@tn.fuse
def _fold_numbers(fold: Fold, t: Tensor, filler: float, *arguments: Any) -> Tensor:
    return fold(_without_nan(t, filler), *arguments)


def _numbers_in(op: str, t: Tensor, where: ArrayLike) -> Tensor:
    return t == t if where is True else (t == t) & as_mask(op, where, t)


def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor:
    """The sum, with NaN taken as 0."""
    t = among(a, out, initial, where)
    return _fold_numbers(Tensor.sum, t, 0, axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor:
    """The product, with NaN taken as 1."""
    t = among(a, out, initial, where)
    return _fold_numbers(Tensor.prod, t, 1, axis, dtype, out, keepdims, initial, where)


def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DType = None, out: Out = None
) -> Tensor:
    """The running sum, with NaN taken as 0."""
    return tn.cumsum(_without_nan(among(a, out), 0), axis, dtype, out)


def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DType = None, out: Out = None
) -> Tensor:
    """The running product, with NaN taken as 1."""
    return tn.cumprod(_without_nan(among(a, out), 1), axis, dtype, out)


def _beyond(t: Tensor, sign: int) -> float:
    """What no number exceeds. One of the fp8 dtypes has no infinity."""
    return sign * (tn.finfo(t).max if t.dtype.name == "float8_e4m3fn" else math.inf)


def _extreme(
    fold: Fold,
    sign: int,
    a: ArrayLike,
    axis: Axes,
    out: Out,
    keepdims: bool,
    initial: ArrayLike,
    where: ArrayLike,
) -> Tensor:
    t = among(a, out, initial, where)
    if not is_inexact(t):
        return fold(t, axis, out, keepdims, initial, where)
    if t.device.type == "cpu":  # A GPU would have to be waited for.
        plain = fold(t, axis, None, keepdims, initial, where)
        if not tn.isnan(plain).any():
            return delivered(plain, out)
    result = fold(number_or(t, _beyond(t, sign)), axis, None, keepdims, initial, where)
    if initial is None:
        result = tn.where(tn.isnan(t).all(axis, keepdims=keepdims), math.nan, result)
    return delivered(result, out)


def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor:
    """The least element that is not NaN; NaN if there is none."""
    return _extreme(tn.min, 1, a, axis, out, keepdims, initial, where)


def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: ArrayLike = None,
    where: ArrayLike = True,
) -> Tensor:
    """The greatest element that is not NaN; NaN if there is none."""
    return _extreme(tn.max, -1, a, axis, out, keepdims, initial, where)


def _position(
    fold: Fold, sign: int, t: Tensor, axis: int | None, out: Out, keepdims: bool
) -> Tensor:
    if is_inexact(t):
        if tn.isnan(t).all(axis).any():
            raise ValueError(f"nan{fold.__name__}: a slice has nothing but NaN")
        t = _without_nan(t, _beyond(t, sign))
    return fold(t, axis, out, keepdims=keepdims)


def nanargmin(
    a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor:
    """The position of the least element that is not NaN."""
    return _position(tn.argmin, 1, among(a, out), axis, out, keepdims)


def nanargmax(
    a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Tensor:
    """The position of the greatest element that is not NaN."""
    return _position(tn.argmax, -1, among(a, out), axis, out, keepdims)


def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DType = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Tensor:
    """The mean of the elements that are not NaN."""
    t = among(a, out, where)
    if where is True and dtype is None and not is_inexact(t):
        return delivered(t.mean(axis, keepdims=keepdims), out)
    return mean_where(t, axis, dtype, out, keepdims, _numbers_in("nanmean", t, where))


def _spread(op: str, doc: str) -> Fold:
    def spread(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DType = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike = None,
        correction: float | None = None,
    ) -> Tensor:
        if correction is not None and ddof:
            raise ValueError(f"{op}: give ddof or correction, not both")
        t, ddof = among(a, out, where, mean), ddof if correction is None else correction
        name = op if is_inexact(t) else op.removeprefix("nan")
        return spread_where(
            name, t, axis, dtype, out, ddof, keepdims, _numbers_in(op, t, where), mean
        )

    spread.__name__, spread.__qualname__, spread.__doc__ = op, op, doc
    return spread


nanvar = _spread("nanvar", "The variance of the elements that are not NaN.")
nanstd = _spread("nanstd", "The standard deviation of the elements that are not NaN.")


def minmax(
    a: ArrayLike,
    axis: Axes = None,
    out: tuple[Out, Out] | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> tuple[Tensor, Tensor]:
    """The least element and the greatest. `initial` is one value for both, or a pair."""
    low, high = out or (None, None)
    most, least = initial if type(initial) is tuple else (initial, initial)
    t = among(a, low, high, most, least, where)
    options = {"keepdims": keepdims, "where": where}
    found = t.min(axis, initial=most, **options), t.max(axis, initial=least, **options)
    return delivered(found[0], low), delivered(found[1], high)  # `low` may be a part of `t`.


def ptp(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """The greatest element less the least."""
    t = among(a, out)
    return tn.subtract(t.max(axis, keepdims=keepdims), t.min(axis, keepdims=keepdims), out)


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` also the sum of the weights."""
    t = among(a, weights)
    axes = as_axes(axis, t.ndim, "average")
    if weights is None:
        mean = t.mean(axes, keepdims=keepdims)
        total = tn.asarray(math.prod(t.shape[i] for i in axes), mean.dtype, device=t.device)
    else:
        w = among(weights, t)
        if w.shape != t.shape:
            if axis is None:
                raise TypeError("average: needs an axis, since the weights have another shape")
            if w.shape != tuple(t.shape[i] for i in axes):
                raise ValueError(f"average: weights {w.shape} do not fit axis {axis} of {t.shape}")
            w = tn.moveaxis(w[(..., *[None] * (t.ndim - w.ndim))], range(w.ndim), axes)
        dtype = result_type(inexact(t[None][:0]), w)
        t, w = at_least_single(cast(t, dtype)), at_least_single(cast(w, dtype))
        total = w.sum(axes, keepdims=keepdims)
        if (total == 0).any():
            raise ZeroDivisionError("average: the weights sum to zero")
        mean = cast((t * w).sum(axes, keepdims=keepdims) / total, dtype)
    if not returned:
        return mean
    return mean, delivered(tn.broadcast_to(total, mean.shape).astype(mean.dtype))


def _variables(t: Tensor, rowvar: bool) -> Tensor:
    if t.ndim > 2:
        raise ValueError(f"cov: needs at most two axes, got shape {t.shape}")
    return t.reshape(1, -1) if t.ndim < 2 else t if rowvar else t.T


def _weights(name: str, given: ArrayLike, x: Tensor) -> Tensor:
    w = cast(among(given, x), tn.finfo(x).dtype)
    if vector("cov", name, w).size != x.shape[1]:
        raise ValueError(f"cov: {w.size} {name} do not fit {x.shape[1]} observations")
    if name == "fweights" and (w != tn.round(w)).any():
        raise TypeError("cov: fweights must be whole numbers")
    if (w < 0).any():
        raise ValueError(f"cov: {name} cannot be negative")
    return w


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: DType = None,
) -> Tensor:
    """The covariances of some variables, which are rows unless `rowvar` is false."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be a whole number, got {ddof}")
    first = among(m, y, fweights, aweights)
    parts = [_variables(t, rowvar) for t in ([first] if y is None else [first, among(y, first)])]
    dtype = result_type(*parts, float64) if dtype is None else as_dtype(dtype)
    x = cast(parts[0] if y is None else tn.concat(parts), result_type(dtype, float32))
    ddof = int(not bias) if ddof is None else int(ddof)
    free: Any = max(x.shape[1] - ddof, 0)
    if fweights is None and aweights is None:
        weighted = x = x - x.mean(1, keepdims=True)
    else:
        a = 1 if aweights is None else _weights("aweights", aweights, x)
        w: Any = a if fweights is None else _weights("fweights", fweights, x) * a
        x = x - average(x, 1, w, keepdims=True)
        weighted, free = x * w, tn.maximum(w.sum() - ddof * (w * a).sum() / w.sum(), 0)
    return cast(x @ weighted.conj().T / free, dtype).squeeze()


def corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: DType = None
) -> Tensor:
    """Pearson's correlation coefficients of some variables, which are as in `cov`."""
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = tn.sqrt(tn.diag(c).real)
    c = c / deviations[:, None] / deviations
    # Rounding may leave the range. A clip would halve the gradient of what lies on its ends.
    for part in (c.real, c.imag) if kind(c) == "c" else (c,):
        tn.where(abs(part) > 1, tn.sign(part), part, out=part)
    return c
