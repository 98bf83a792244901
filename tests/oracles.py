"""For each row of the op table, the code of NumPy or SciPy that gives its answers."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np
import scipy.special
from numpy.random import Generator
from on_device import tn
from support import (
    COMPLEX,
    INTEGERS,
    LOW,
    Array,
    Shape,
    assert_matches,
    epsilon,
    host,
    numpy_dtype,
    precise,
    promoted,
    random_layout,
    random_values,
    stand_in,
    widened,
)

from tensorn._core.primitives.map import row_function

# Which zero the extreme of 0 and -0 is, C leaves open. NumPy's fmax and fmin vary with the CPU.
EITHER_ZERO = {"maximum", "minimum", "clip", "relu", "sign"}
EITHER_ZERO |= set() if platform.machine() == "x86_64" else {"fmax", "fmin"}

Function = Callable[..., Any]


@dataclass(frozen=True)
class Oracle:
    answer: Function
    arity: int
    # 0 means equal to `answer` in the same dtype. Otherwise `answer` runs in double precision, and
    # this loose bound holds; the promised bounds have tests of their own.
    ulps: int = 0
    absolute: bool = False  # Whether terms cancel, so that the error is relative to 1.
    typed_like: Function | None = None  # Has the result dtypes and TypeErrors, if `answer` has not.
    call: Function | None = None  # Ours, if it is not the function with the row's name.


def numpy(name: str, ulps: int = 0, absolute: bool = False) -> Oracle:
    return Oracle(getattr(np, name), getattr(np, name).nin, ulps, absolute)


def real_function(answer: Function, absolute: bool = False, call: Function | None = None) -> Oracle:
    return Oracle(answer, 1, 8, absolute, np.fabs, call)


def with_alpha(answer: Function, call: Function, alpha: float) -> Oracle:
    """The parameter promotes as any Python float does."""
    return Oracle(answer, 1, 8, False, lambda x: np.hypot(x, alpha), partial(call, alpha=alpha))


def gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def floor_divide(x: Array, y: Array) -> Array:
    """NumPy's, except that an infinite x gives the standard's infinity and not NaN."""
    result = np.floor_divide(x, y)
    return np.where(np.isinf(x), x / y, result) if result.dtype.kind == "f" else result


def to_hundredths(x: Array) -> Array:
    """NumPy's, except that a number too large to scale stays as it is."""
    result = np.round(x.astype(np.result_type(x, "float32")), 2)
    return np.where(np.isfinite(result), result, x)


def bounded_or(x: Array, y: Array, z: Array) -> Array:
    wide, bound = x.astype(float), z.astype(float)
    return np.select([x != x, abs(wide) <= bound], [y, x], np.copysign(bound, wide))


def negative_power(name, exponent):
    return real_function(
        lambda x: np.float_power(x, exponent), call=row_function(__name__, name, "")
    )


SCALED, ONES, FRACTION, EXPONENT, SHIFTED, NUMBER_OR = (
    row_function(__name__, name, "")
    for name in ("round_scaled", "count_ones", "fraction", "exponent", "times_exp2", "number_or")
)
EXACT = """add subtract multiply divide remainder negative positive abs sign square
    reciprocal maximum minimum copysign conj floor ceil trunc equal not_equal less less_equal
    greater greater_equal isnan isinf isfinite signbit logical_and logical_or logical_xor
    logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift
    bitwise_right_shift sqrt fmax fmin fabs heaviside fmod gcd lcm"""
ROUNDED = """pow exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 hypot sinh cosh
    tanh asinh acosh atanh exp2 cbrt deg2rad rad2deg"""

ORACLES = {
    **{name: numpy(name) for name in EXACT.split()},
    **{name: numpy(name, ulps=8) for name in ROUNDED.split()},
    "floor_divide": Oracle(floor_divide, 2),
    "clip": Oracle(lambda x, low, high: np.minimum(np.maximum(x, low), high), 3),
    "where": Oracle(np.where, 3),
    "round": Oracle(lambda x: x if x.dtype == bool else np.round(x), 1),
    "round_scaled": Oracle(
        to_hundredths,
        1,
        typed_like=lambda x: np.hypot(x, 100.0),
        call=lambda x, **out: SCALED(x, 100.0, **out),
    ),
    "count_ones": Oracle(np.bitwise_count, 1, typed_like=np.invert, call=ONES),
    "fraction": Oracle(lambda x: np.modf(x)[0], 1, call=FRACTION),
    "exponent": Oracle(lambda x: np.frexp(x)[1], 1, typed_like=np.fabs, call=EXPONENT),
    "times_exp2": Oracle(
        lambda x: np.ldexp(x.astype(np.result_type(x, "float32")), -3),
        1,
        typed_like=lambda x: np.hypot(x, -3.0),
        call=lambda x, **out: SHIFTED(x, -3.0, **out),
    ),
    "number_or": Oracle(
        lambda x, y: np.where(x != x, y, x),
        2,
        typed_like=lambda x, y: np.sqrt(x) + np.sqrt(y),
        call=NUMBER_OR,
    ),
    "bounded_or": Oracle(
        bounded_or,
        3,
        typed_like=lambda x, y, z: np.fabs(x) + np.fabs(y) + np.fabs(z),
        call=row_function(__name__, "bounded_or", ""),
    ),
    "real_angle": Oracle(
        np.angle, 1, typed_like=np.fabs, call=row_function(__name__, "real_angle", "")
    ),
    "inverse_root": negative_power("inverse_root", -0.5),
    "inverse_square": negative_power("inverse_square", -2),
    "logaddexp": numpy("logaddexp", ulps=8, absolute=True),
    "logaddexp2": numpy("logaddexp2", ulps=8, absolute=True),
    "nextafter": Oracle(np.nextafter, 2, call=row_function(__name__, "nextafter", "")),
    "rsqrt": Oracle(lambda x: 1 / np.sqrt(x), 1, ulps=4),
    "erf": real_function(scipy.special.erf),
    "relu": Oracle(lambda x: np.maximum(x, x.dtype.type(0)), 1, typed_like=np.floor),
    "leaky_relu": with_alpha(lambda x: np.where(x > 0, x, 0.3 * x), tn.leaky_relu, 0.3),
    "elu": with_alpha(lambda x: np.where(x > 0, x, 1.7 * np.expm1(x)), tn.elu, 1.7),
    "real": Oracle(np.real, 1),
    "imag": Oracle(np.imag, 1),
    "gelu": real_function(lambda x: x * scipy.special.ndtr(x), absolute=True),
    "gelu_tanh": real_function(
        gelu_tanh, absolute=True, call=lambda x, **out: tn.gelu(x, approximate="tanh", **out)
    ),
    "sigmoid": real_function(scipy.special.expit),
    "silu": real_function(lambda x: x * scipy.special.expit(x)),
}

# Libraries differ on what complex infinities do in products and transcendental functions.
COMPLEX_EXTREMES = {"add", "subtract", "negative", "positive", "conj", "where", "round", "equal"}
COMPLEX_EXTREMES |= {
    "real",
    "imag",
    "not_equal",
    "isnan",
    "isinf",
    "isfinite",
    "logical_and",
    "logical_not",
}
GATES = ("gelu", "gelu_tanh", "silu")  # At -inf their formulas give NaN, and their limit is 0.


def ours(name: str) -> Function:
    return ORACLES[name].call or getattr(tn, name)


def result_dtype(name: str, dtypes: Sequence[str]) -> str | None:
    """The dtype of the result, or None if these dtypes are a TypeError."""
    if name == "positive" and dtypes[0] == "bool":  # NumPy takes it only from 2.6 on.
        return None
    oracle = ORACLES[name]
    common = reduce(promoted, dtypes[1:] if name == "where" else dtypes)
    # NumPy looks for a float loop that holds each operand, not one that holds their common dtype.
    both_integers = all(dtype in ("bool", *INTEGERS) for dtype in dtypes)
    probes = [np.ones(1, dtype if both_integers else stand_in(common)) for dtype in dtypes]
    if name == "where":
        probes[0] = np.ones(1, bool)
    try:
        with np.errstate(all="ignore"):
            result = (oracle.typed_like or oracle.answer)(*probes).dtype.name
    except TypeError:
        return None
    return common if result == "float16" and common in LOW else result


def operands(
    rng: Generator, name: str, shapes: Sequence[Shape], dtypes: Sequence[str], dense: bool = False
) -> list[Array]:
    """Random operands for which the operation has one right answer."""
    extremes = name in COMPLEX_EXTREMES or not set(dtypes) & set(COMPLEX)
    arrays = [random_values(rng, *spec, extremes) for spec in zip(shapes, dtypes, strict=True)]
    if name == "pow" and arrays[1].dtype.kind == "i":
        arrays[1] &= 63
    for x in arrays:
        if (name == "reciprocal" and x.dtype.kind in "biu") or not extremes:
            x[x == 0] = 1
        if name in GATES and x.dtype.kind not in "biu":
            x[widened(x) == -np.inf] = -3
    return arrays if dense else [random_layout(rng, x) for x in arrays]


def check(name: str, got: tn.Tensor, arrays: Sequence[Any], dtype: str) -> None:
    """`got` is the operation's result for these arrays and Python numbers, in `dtype`."""
    __tracebackhide__ = True
    oracle = ORACLES[name]
    inputs = [widened(x) if isinstance(x, np.ndarray) else x for x in arrays]
    complex_inputs = any(np.iscomplexobj(x) for x in inputs)
    ulps = oracle.ulps
    if complex_inputs and name not in COMPLEX_EXTREMES:
        ulps = 64 if name == "pow" else 16
    if dtype in ("bool", *INTEGERS) or not ulps:
        if dtype in (*LOW, "float32") and name != "where":
            inputs = [x if np.iscomplexobj(x) else np.asarray(x, np.float32) for x in inputs]
        want = np.asarray(oracle.answer(*inputs))
        assert_matches(got, want, dtype)
        if want.dtype.kind == "f" and name not in EITHER_ZERO:
            zeros = want == 0
            assert (np.signbit(widened(host(got))) == np.signbit(want))[zeros].all(), "sign of 0"
        return
    if dtype in (*LOW, "float32"):
        inputs = [x if np.iscomplexobj(x) else np.asarray(x, np.float32) for x in inputs]
    want = oracle.answer(*(precise(np.asarray(x)) for x in inputs))
    computed = "float32" if dtype in LOW else dtype
    rtol = epsilon(dtype) if dtype in LOW else ulps * epsilon(dtype)
    # Below the normal range, the spacing of numbers no longer shrinks with them.
    atol = float(ml_dtypes.finfo(numpy_dtype(dtype)).smallest_normal) * (
        rtol if dtype in LOW else 1
    )
    if oracle.absolute or complex_inputs:
        atol += ulps * epsilon(computed)
    assert_matches(got, want, dtype, rtol, atol)
