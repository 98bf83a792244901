"""Bluestein's method, which makes a transform of any length a convolution of a convenient one.

With w[j] = exp(-i pi j^2 / n), frequency k is w[k] times the sum of x[j] w[j] / w[k - j].
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from tensorn._array.creation import arange
from tensorn._array.dtypes import float64
from tensorn._core.primitives.map import conj, cos, multiply, sin
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor

Transform = Callable[[str, Tensor, None, int, str], Tensor]

_AT_ONCE = 1 << 18  # Elements of the convolutions of several lines, which then stay in the cache.
_MOST_KEPT = 1 << 16  # Elements of a convolution whose factors are kept for later calls.


def _convenient(least: int) -> int:
    """A length with small factors, most of which are 2."""
    unit = 1 << max(least.bit_length() - 4, 0)
    return next(k * unit for k in (8, 9, 10, 12, 15, 16) if k * unit >= least)


def _factors(
    transform: Transform,
    n: int,
    inputs: int,
    outputs: int,
    length: int,
    is_inverse: bool,
    dtype: Any,
) -> tuple[Tensor, Tensor]:
    """w, and the spectrum of the filter 1 / w, already divided by its length."""
    chirp, half = empty(n, dtype), n // 2 + 1
    angles = ((arange(half) ** 2 + n) % (2 * n) - n).astype(float64)  # Exact, however large j is.
    angles *= math.pi / n if is_inverse else -math.pi / n
    chirp.real[:half], chirp.imag[:half] = cos(angles), sin(angles)
    multiply(chirp[n - half : 0 : -1], -1 if n % 2 else 1, out=chirp[half:])
    taps = empty(length, dtype)
    conj(chirp[:outputs], out=taps[:outputs])
    taps[outputs : length - inputs + 1] = 0
    conj(chirp[inputs - 1 : 0 : -1], out=taps[length - inputs + 1 :])
    return chirp, transform("fft", taps, None, 0, "forward")


_kept_factors = functools.lru_cache(4)(_factors)


def by_chirps(transform: Transform, op: str, y: Tensor, x: Tensor, n: int, scale: float) -> None:
    """Transforms the rows of x, as if zeros filled them up. `transform` takes other lengths."""
    (count, inputs), outputs = x.shape, y.shape[1]
    length, dtype = _convenient(inputs + outputs - 1), (x if op == "irfft" else y).dtype
    find = _kept_factors if length <= _MOST_KEPT else _factors
    chirp, spectrum = find(transform, n, inputs, outputs, length, op[0] == "i", dtype)
    before, after = chirp[:inputs], chirp[:outputs]
    if scale != 1 or op == "irfft":  # Scaled first, the sums do not overflow before the result.
        before = before * scale
    if op == "irfft":  # Each frequency stands for its negative too, unless it is its own.
        before[1 : (n + 1) // 2] *= 2
    step = max(_AT_ONCE // length, 1)
    # The frequencies that are their own negatives are real, whatever an input holds there.
    own = slice(0, outputs if op == "rfft" else inputs, n // 2 if n % 2 == 0 else n)
    padded = empty((min(step, count), length), dtype)
    padded[:, inputs:] = 0
    for first in range(0, count, step):
        lines, target = x[first : first + step], y[first : first + step]
        signals = padded[: len(lines)]
        multiply(lines, before, out=signals[:, :inputs])
        if op == "irfft":
            multiply(lines[:, own].real, before[own], out=signals[:, own])
        spectra = transform("fft", signals, None, 1, "backward")
        spectra *= spectrum
        sums = transform("ifft", spectra, None, 1, "forward")[:, :outputs]
        multiply(sums, after, out=sums if op == "irfft" else target)
        if op == "irfft":
            target[...] = sums.real
    if op == "rfft":
        y[:, own].imag[...] = 0
