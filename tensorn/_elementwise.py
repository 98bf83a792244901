"""Elementwise functions that are made of those in the op table."""

import operator

from tensorn._core.functions import abs, equal, isfinite, isnan, rint, where
from tensorn._core.tensor import Tensor, asarray
from tensorn._dtypes import float32, float64, kind_of, result_type
from tensorn._typing import ArrayLike

__all__ = ["allclose", "array_equal", "isclose", "round"]


def round(x: ArrayLike, /, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """`x` rounded to a number of decimal places, with ties to even."""
    t, decimals = asarray(x), operator.index(decimals)
    whole = kind_of(t.dtype) in "biu"
    if decimals == 0 or (whole and decimals > 0):
        return rint(t, out)
    wide = t.astype(float64 if whole else result_type(t, float32), copy=False)
    scale = 10.0 ** min(max(decimals, -decimals), 308)
    result = rint(wide * scale) / scale if decimals > 0 else rint(wide / scale) * scale
    result = where(isfinite(result), result, wide).astype(t.dtype, copy=False)
    return result if out is None else result.copy_to(out)


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. Infinities are close only to themselves."""
    x, y = asarray(a), asarray(b)
    dtype = result_type(x, y, float32 if kind_of(result_type(x, y)) in "fc" else float64)
    x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
    close = (abs(x - y) <= atol + rtol * abs(y)) & isfinite(y) | (x == y)
    return close | isnan(x) & isnan(y) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two tensors have the same shape and elements."""
    x, y = asarray(a), asarray(b)
    if x.shape != y.shape:
        return False
    return bool((equal(x, y) | isnan(x) & isnan(y) if equal_nan else equal(x, y)).all())
