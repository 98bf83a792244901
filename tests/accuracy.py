"""The documented error bounds of the mathematical functions, with their oracles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import scipy.special
from numpy.typing import NDArray
from on_device import tn
from support import DEVICE, host

Array = NDArray[Any]


def _by_mpmath(f: Callable[[Any], Any], x: Array) -> Array:
    """Return f of long doubles that hold float64 values."""
    with mpmath.workprec(100):
        values = [f(mpmath.mpf(v)) for v in x.astype(np.float64).tolist()]
        pairs = [mpmath.frexp(v) if mpmath.isfinite(v) else (v, 0) for v in values]
        heads = np.array([float(m) for m, _ in pairs], np.longdouble)
        tails = np.nan_to_num([float(m - float(m)) for m, _ in pairs])
    return np.asarray(np.ldexp(heads + tails, [e for _, e in pairs]))


def _erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return np.asarray(scipy.special.erf(x))
    return np.asarray(np.copysign(_by_mpmath(mpmath.erf, np.clip(x, -9, 9)), x))


def _gelu(x: Array) -> Array:
    near = np.clip(x, -50, 50)
    phi = scipy.special.ndtr(near) if x.dtype == np.float64 else _by_mpmath(mpmath.ncdf, near)
    return np.asarray(np.maximum(x, -50) * phi)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu_tanh_angle(x: Array) -> Array:
    one = x.dtype.type(1)
    return np.asarray(np.sqrt(1 / (2 * np.arctan(one))) * (x + one * 44715 / 10**6 * x * x * x))


@dataclass(frozen=True)
class Case:
    """A function, its oracle on a wider type, its bound in ULP, and where it is most varied."""

    ours: Callable[..., Any]
    oracle: Callable[..., Array]
    bound: float
    low: float
    high: float
    arity: int = 1
    least: float = 0  # Smaller results are measured in the last place of this.
    gpu_floor: int = 1  # Likewise on a GPU, in units of the smallest normal number.
    slack: Callable[[Array], Array] | None = None  # Added to the bound.


CASES = {
    "exp": Case(tn.exp, np.exp, 1.5, -750, 750),
    "exp2": Case(tn.exp2, np.exp2, 1.5, -1100, 1100),
    "cbrt": Case(tn.cbrt, np.cbrt, 1, -100, 100),
    "expm1": Case(tn.expm1, np.expm1, 2, -60, 750),
    "log": Case(tn.log, np.log, 1.5, 0, 100),
    "log1p": Case(tn.log1p, np.log1p, 1.5, -1, 100),
    "log2": Case(tn.log2, np.log2, 2, 0, 100),
    "log10": Case(tn.log10, np.log10, 2, 0, 100),
    "sin": Case(tn.sin, np.sin, 2, -2e6, 2e6),
    "cos": Case(tn.cos, np.cos, 2, -2e6, 2e6),
    "tan": Case(tn.tan, np.tan, 2, -2e6, 2e6),
    "asin": Case(tn.asin, np.arcsin, 2, -1, 1),
    "acos": Case(tn.acos, np.arccos, 2, -1, 1),
    "atan": Case(tn.atan, np.arctan, 2, -100, 100),
    "sinh": Case(tn.sinh, np.sinh, 2, -750, 750),
    "cosh": Case(tn.cosh, np.cosh, 2, -750, 750),
    "tanh": Case(tn.tanh, np.tanh, 2, -25, 25),
    "asinh": Case(tn.asinh, np.arcsinh, 2, -100, 100),
    "acosh": Case(tn.acosh, np.arccosh, 2, 1, 100),
    "atanh": Case(tn.atanh, np.arctanh, 2, -1, 1),
    "erf": Case(tn.erf, _erf, 2, -7, 7),
    "sigmoid": Case(tn.sigmoid, _sigmoid, 3, -750, 60),
    "silu": Case(tn.silu, lambda x: np.maximum(x, -2000) * _sigmoid(x), 4, -760, 60),
    "gelu": Case(tn.gelu, _gelu, 8, -40, 10, gpu_floor=40),  # x times a subnormal gate.
    "gelu_tanh": Case(
        lambda x: tn.gelu(x, approximate="tanh"),
        lambda x: np.maximum(x, -50) * _sigmoid(2 * _gelu_tanh_angle(x)),
        4,
        -25,
        10,
        slack=lambda x: -8 * _gelu_tanh_angle(np.clip(x, -25, 0)),
    ),
    "atan2": Case(tn.atan2, np.arctan2, 2, -10, 10, arity=2),
    "hypot": Case(tn.hypot, np.hypot, 1.5, -10, 10, arity=2),
    "pow": Case(tn.pow, np.power, 1, -150, 150, arity=2),
    "x**-2": Case(lambda x: x**-2, lambda x: np.float_power(x, -2), 1, -100, 100),
    "x**-0.5": Case(lambda x: x**-0.5, lambda x: np.float_power(x, -0.5), 1, 0, 100),
    "logaddexp": Case(tn.logaddexp, np.logaddexp, 2, -100, 100, arity=2, least=1),
    "logaddexp2": Case(tn.logaddexp2, np.logaddexp2, 2, -100, 100, arity=2, least=1),
}

# A GPU uses NVIDIA's functions. These are the bounds that the CUDA programming guide gives, in ULP
# from the correctly rounded result, for float32 and float64, where they are looser than ours.
NVIDIA_BOUNDS = {
    "exp": (1.5, 1),  # For float32 it gives 2, and we promise 2 from the exact result.
    "log10": (2, 1),
    "tan": (4, 2),
    "asin": (2, 2),
    "acos": (2, 2),
    "atan": (2, 2),
    "atan2": (3, 2),
    "sinh": (3, 2),
    "cosh": (2, 1),
    "asinh": (3, 3),
    "acosh": (4, 3),
    "atanh": (3, 2),
    "hypot": (3, 2),
    **dict.fromkeys(["pow", "x**-2", "x**-0.5"], (4, 2)),
}


def bound(name: str, dtype: Any) -> float:
    if DEVICE == "cpu" or name not in NVIDIA_BOUNDS:
        return CASES[name].bound
    return max(CASES[name].bound, NVIDIA_BOUNDS[name][dtype == np.float64] + 0.5)


def samples(case: Case, dtype: Any, n: int, seed: int) -> Array:
    """Return 4n arguments: any bit pattern, the case's range, and two ever closer to its centre."""
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(n * np.dtype(dtype).itemsize), dtype)
    spread = rng.uniform(case.low, case.high, n)
    near = rng.uniform(max(case.low, -3), min(case.high, 3), n)
    centre = 1 if case.low >= 0 or case.high == 1 else 0
    close = centre + rng.uniform(-2, 2, n) * 2.0 ** rng.integers(-12, 1, n)
    return rng.permutation(np.concatenate([anything, *np.array([spread, near, close], dtype)]))


def errors(case: Case, *arguments: Array) -> Array:
    """Return each result's error in ULP, less any slack; infinite for a wrong NaN or infinity."""
    got = host(case.ours(*map(tn.asarray, arguments)))
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64 if info.bits == 32 else np.longdouble) for x in arguments]
        want = case.oracle(*wide)
        if DEVICE != "cpu":  # There the last bit's error may take the largest number to infinity.
            got = np.where(np.isinf(got) & (np.abs(want) == info.max), np.sign(got) * info.max, got)
        normal = float(info.smallest_normal) * (case.gpu_floor if DEVICE != "cpu" else 1)
        size = np.maximum(np.abs(want), max(normal, case.least))
        error = np.ldexp(np.abs(got - want), info.nmant + 1 - np.frexp(size)[1])
        if case.slack:
            error -= case.slack(wide[0])
        if not np.isfinite(error.max()):
            same = (got == want.astype(got.dtype)) | (np.isnan(got) & np.isnan(want))
            error = np.where(np.isfinite(error), error, np.where(same, 0, np.inf))
    return np.asarray(error)
