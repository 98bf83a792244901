"""Elementwise functions that are made of those in the op table."""

import operator

from tensorn._array.dtypes import finfo, float16, float32, float64, tf32
from tensorn._array.hosting import left_to_owner
from tensorn._core.dispatch import asarray
from tensorn._core.hooks import above
from tensorn._core.operands import (
    among,
    any_has_own_functions,
    kind_of,
    pair,
    result_type,
)
from tensorn._core.primitives.map import (
    abs,
    add_ufunc_members,
    equal,
    isfinite,
    isnan,
    rint,
    row_function,
    signbit,
    where,
)
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DType, Out

_neighbour = row_function(__name__, "nextafter", "")
_round_scaled = row_function(__name__, "round_scaled", "")


def round(x: ArrayLike, /, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """`x` rounded to a number of decimal places, with ties to even."""
    if any_has_own_functions(x):
        found: Tensor | None = left_to_owner("round", x, decimals, out=out)
        if found is not None:
            return found
    t, decimals = among(x, out), operator.index(decimals)
    whole = kind_of(t.dtype) in "biu"
    if decimals == 0 or (whole and decimals > 0):
        return rint(t, out)
    scale = 10.0 ** min(max(decimals, -decimals), 308)
    if decimals > 0 and out is None and kind_of(t.dtype) == "f":
        rounded: Tensor = _round_scaled(t, scale)
        return rounded
    wide = t.astype(float64 if whole else result_type(t, float32), copy=False)
    result = rint(wide * scale) / scale if decimals > 0 else rint(wide / scale) * scale
    result = where(isfinite(result), result, wide).astype(t.dtype, copy=False)
    return result[()] if out is None else result.copy_to(out)


def nextafter(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    out: Out = None,
    *,
    where: ArrayLike = True,
    dtype: DType = None,
    casting: str | None = None,
    order: str | None = None,
) -> Tensor:
    """The next value of the dtype after `x1`, in the direction of `x2`."""
    if where is True and dtype is casting is order is None:
        return _next_after(x1, x2, out)
    result: Tensor = above.call_with_options(nextafter, (x1, x2), out, where, dtype, casting, order)
    return result


add_ufunc_members(nextafter, 2)


def _next_after(x1: ArrayLike, x2: ArrayLike, out: Out) -> Tensor:
    operands = [v if type(v) in (bool, int, float) else among(v, x1, x2, out) for v in (x1, x2)]
    dtype = result_type(*operands)
    if kind_of(dtype) == "c":
        raise TypeError(f"nextafter: needs real numbers, got {dtype}")
    if kind_of(dtype) != "f":
        dtype = result_type(dtype, float16)
    device = next((each.device for each in operands if isinstance(each, Tensor)), None)
    x, y = (asarray(v, dtype, device=None if isinstance(v, Tensor) else device) for v in operands)
    if dtype is float32 or dtype is float64:
        found: Tensor = _neighbour(x, y, out)
        return found
    # Neighbouring magnitudes have neighbouring bit patterns.
    bits, unit = x.view(f"int{8 * x.itemsize}"), 1 << 13 if dtype is tf32 else 1
    stepped = where((x < y) == (x > 0), bits + unit, bits - unit).view(dtype)
    least = asarray(finfo(dtype).smallest_subnormal, dtype, device=device)
    stepped = where(x == 0, where(signbit(y), -least, least), stepped)
    result = where(x == y, y, where(isnan(x) | isnan(y), float("nan"), stepped), out=out)
    return result[()] if out is None else result


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. Infinities are close only to themselves."""
    x, y = pair(a if type(rtol) is type(atol) is float else among(a, b, rtol, atol), b)
    given = [v if type(v) in (int, float, complex) else t for v, t in ((a, x), (b, y))]
    dtype, same = result_type(*given), equal(*given)  # Here numbers are weak.
    dtype = result_type(dtype, float32 if kind_of(dtype) in "fc" else float64)
    x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
    close = (abs(x - y) <= atol + rtol * abs(y)) & isfinite(y) | same
    return close | isnan(x) & isnan(y) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two tensors have the same shape and elements."""
    x, y = pair(a, b)
    if x.shape != y.shape:
        return False
    return bool((equal(x, y) | isnan(x) & isnan(y) if equal_nan else equal(x, y)).all())
