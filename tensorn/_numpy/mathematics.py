"""Elementwise functions of NumPy's that are a row of the op table, or a few steps of it."""

import functools
import math
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import float16, float64, int32, uint8
from tensorn._array.operands import delivered
from tensorn._core.operands import (
    among,
    cast,
    in_common_dtype,
    is_inexact,
    kind,
    kind_of,
    result_type,
    together,
    weakly_together,
)
from tensorn._core.primitives import map as table
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import at_least_single, inexact, real_only
from tensorn._numpy.ufuncs import ufunc
from tensorn._typing import ArrayLike, DType, Out

cbrt = table.row_function(__name__, "cbrt", "The real cube root.")
deg2rad = table.row_function(__name__, "deg2rad", "Degrees as radians.")
exp2 = table.row_function(__name__, "exp2", "2 to the power x.")
fabs = table.row_function(__name__, "fabs", "The absolute value, as a float.")
fmax = table.row_function(__name__, "fmax", "The greater of x and y, or the one that is not NaN.")
fmin = table.row_function(__name__, "fmin", "The lesser of x and y, or the one that is not NaN.")
fmod = table.row_function(
    __name__, "fmod", "The remainder of a division towards zero, with the sign of x."
)
gcd = table.row_function(__name__, "gcd", "The greatest common divisor of two integers.")
heaviside = table.row_function(
    __name__, "heaviside", "0 where x is negative, y where it is 0, and 1 where it is positive."
)
lcm = table.row_function(__name__, "lcm", "The least common multiple of two integers.")
logaddexp2 = table.row_function(__name__, "logaddexp2", "log2(2 ** x + 2 ** y), without overflow.")
rad2deg = table.row_function(__name__, "rad2deg", "Radians as degrees.")
radians, degrees = deg2rad, rad2deg
_bounded_or, _count_ones, _exponent, _fraction, _real_angle, _times_exp2 = (
    table.row_function(__name__, name, "")
    for name in ("bounded_or", "count_ones", "exponent", "fraction", "real_angle", "times_exp2")
)


def _float(x: ArrayLike) -> Tensor:
    """The operand in the least float dtype that holds it, as ufuncs choose it."""
    (operand,) = weakly_together(x)
    dtype = result_type(operand)
    return in_common_dtype(
        operand, dtype=dtype if kind_of(dtype) in "fc" else result_type(dtype, float16)
    )[0]


def _real(op: str, x: ArrayLike) -> Tensor:
    return x if type(x) is Tensor and kind(x) == "f" else real_only(op, _float(x))


@ufunc(1)
def rint(x: ArrayLike) -> Tensor:
    """The nearest whole number as a float, with ties to even."""
    return table.rint(_float(x))


@ufunc(1, 2)
def modf(x: ArrayLike) -> tuple[Tensor, Tensor]:
    """The fractional and the whole part, both with the sign of x."""
    t = _real("modf", x)
    return _fraction(t), tn.trunc(t)


@ufunc(1, 2)
def frexp(x: ArrayLike) -> tuple[Tensor, Tensor]:
    """The m, from 0.5 up to 1 in size, and the int32 e with `x == m * 2 ** e`."""
    t = _real("frexp", x)
    wide = at_least_single(t)
    e = _exponent(wide)
    return cast(_times_exp2(wide, -e), t.dtype), cast(e, int32)


@ufunc(2)
def ldexp(x: ArrayLike, y: ArrayLike) -> Tensor:
    """x * 2 ** y, for integers y."""
    t, e = together(x, y)
    if is_inexact(e):
        raise TypeError(f"ldexp: the exponents must be integers, got {e.dtype}")
    t = _real("ldexp", t)
    wide = at_least_single(t)
    return cast(_times_exp2(wide, cast(e, wide.dtype)), t.dtype)


@ufunc(1)
def bitwise_count(x: ArrayLike) -> Tensor:
    """How many bits are set in the absolute value of an integer, as uint8."""
    if is_inexact(t := tn.asarray(x)):
        raise TypeError(f"bitwise_count: needs integers, got {t.dtype}")
    return cast(_count_ones(t), uint8)


@ufunc(2, 2)
def divmod(x: ArrayLike, y: ArrayLike) -> tuple[Tensor, Tensor]:
    """x // y and x % y."""
    return tn.floor_divide(x, y), tn.remainder(x, y)


@ufunc(2)
def float_power(x: ArrayLike, y: ArrayLike) -> Tensor:
    """x ** y in double precision."""
    a, b = weakly_together(x, y)
    dtype = result_type(a, b, float64)
    return tn.pow(*(cast(each, dtype) if type(each) is Tensor else each + 0.0 for each in (a, b)))


def angle(z: ArrayLike, deg: bool = False) -> Tensor:
    """The angle of a complex number from the positive real axis."""
    t = tn.asarray(z)
    turned = _real_angle(t) if kind(t) == "f" else tn.atan2(t.imag if kind(t) == "c" else 0, t.real)
    return turned * (180 / math.pi) if deg else turned


def sinc(x: ArrayLike) -> Tensor:
    """sin(pi * x) / (pi * x), which is 1 at 0."""
    t = inexact(tn.asarray(x))
    turned = at_least_single(t) * math.pi
    # The series stands in at 0 so that the second derivative is right there too.
    result = tn.where(t == 0, 1 - turned * turned / 6, tn.sin(turned) / turned)
    return delivered(cast(result, t.dtype))


def isposinf(x: ArrayLike, out: Out = None) -> Tensor:
    """Whether x is plus infinity."""
    t = real_only("isposinf", among(x, out))
    return tn.logical_and(tn.isinf(t), t > 0, out)


def isneginf(x: ArrayLike, out: Out = None) -> Tensor:
    """Whether x is minus infinity."""
    t = real_only("isneginf", among(x, out))
    return tn.logical_and(tn.isinf(t), t < 0, out)


def iscomplex(x: ArrayLike) -> Tensor:
    """Whether the imaginary part is nonzero."""
    return tn.asarray(x).imag != 0


def isreal(x: ArrayLike) -> Tensor:
    """Whether the imaginary part is zero."""
    return tn.asarray(x).imag == 0


def real_if_close(a: ArrayLike, tol: float = 100) -> Tensor:
    """The real parts if every imaginary part is below `tol`, which counts epsilons if above 1."""
    t = among(a, tol)
    if kind(t) != "c":
        return t
    return t.real if (abs(t.imag) < (tol * tn.finfo(t).eps if tol > 1 else tol)).all() else t


@functools.cache
def _greatest(dtype: DType) -> float:
    return float(tn.finfo(dtype).max)


@tn.fuse
def _write_finite(out: Tensor, t: Tensor, nan: Any, high: Any, low: Any) -> None:
    bounded = tn.where(t == math.inf, high, tn.where(t == -math.inf, low, t))
    tn.where(tn.isnan(t), nan, bounded, out=out)


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities, by default 0 and the dtype's limits."""
    t = among(x, nan, posinf, neginf) if copy else tn.asarray(x)
    is_usual = copy and kind(t) == "f" and posinf is neginf is None and type(nan) in (int, float)
    if is_usual:
        return delivered(_bounded_or(t, nan, _greatest(t.dtype)))
    if not is_inexact(t):
        return delivered(tn.array(t) if copy else t)
    most, out = _greatest(t.dtype), tn.empty_like(t) if copy else t
    values = nan, most if posinf is None else posinf, -most if neginf is None else neginf
    for parts in ((out.real, t.real), (out.imag, t.imag)) if kind(t) == "c" else ((out, t),):
        _write_finite(*parts, *values)
    return delivered(out)
