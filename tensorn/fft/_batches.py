"""Transforms along one axis on the CPU, with all of its threads for large ones.

The kernel of `stft` transforms a vector's worth of short lines at once. Few or long lines are each
folded into a matrix, whose columns and then rows are such lines. A length with a large prime factor
becomes a convolution. Every choice depends on the shape alone.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from tensorn._array.dtypes import complex64, float32, float64
from tensorn._array.hosting import quietly
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axis
from tensorn._core.dispatch import asarray
from tensorn._core.layers.signal import transform_frames, transform_lines
from tensorn._core.operands import cast, kind_of, result_type
from tensorn._core.primitives.map import conj
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor
from tensorn.fft._chirps import by_chirps

_LANES = 8  # The lines that the kernel transforms at once, on a typical CPU.
_LONG = 4096  # Beyond this, a vector's worth of lines overflows the second-level cache.
_LARGEST_RADIX = 251
_SMALL_RADIX = 31  # Up to this, moving the points costs more than the butterflies do.
_OF_CONJUGATE = {"hfft": "irfft", "ihfft": "rfft"}


def _frames(t: Tensor, axis: int) -> Tensor:
    """As (signals, frames, elements), with frames that are many and, if they can be, neighbours."""
    before, after = math.prod(t.shape[:axis]), math.prod(t.shape[axis + 1 :])
    lines = t.reshape(before, -1, after)
    return lines.transpose(2, 0, 1) if after < min(before, _LANES) else lines.mT


def _largest_prime(length: int) -> int:
    """Or some number over `_LARGEST_RADIX`, if the prime is."""
    for factor in range(2, _LARGEST_RADIX + 1):
        while length % factor == 0 and length > factor:
            length //= factor
    return length


def _fitted(t: Tensor, axis: int, size: int, dtype: Any) -> Tensor:
    """Cut, or filled up with zeros."""
    if size <= t.shape[axis]:
        return cast(t if size == t.shape[axis] else t[along(axis, slice(size))], dtype)
    padded = zeros((*t.shape[:axis], size, *t.shape[axis + 1 :]), dtype)
    padded[along(axis, slice(t.shape[axis]))] = t
    return padded


@functools.lru_cache(256)
def _method(kernel: str, n: int, count: int, is_last: bool) -> str:
    """For `count` lines of length n, along the last axis or another: short, folded or chirps."""
    prime = _largest_prime(n)
    if prime > _LARGEST_RADIX:
        return "chirps"
    points = n // 2 if kernel in ("rfft", "irfft") and n % 2 == 0 else n
    if n <= _LONG and count >= _LANES and (prime > _SMALL_RADIX or not is_last):
        return "short"
    if prime <= _SMALL_RADIX:
        return "folded" if n > _LONG or points >= 48 * count else "short"
    # A large radix takes most of the time, in however few lanes. These are in nanoseconds.
    butterfly, butterflies = 0.28 * prime * prime, points // prime
    times = {
        "short": butterfly * butterflies if n <= _LONG else math.inf,
        "folded": butterfly * count * math.ceil(butterflies / _LANES),
        "chirps": 7000 + 12 * count * points,
    }
    return min(times, key=times.__getitem__)


def along_axis(op: str, t: Tensor, length: Any, axis: Any, norm: str | None) -> Tensor:
    """One of NumPy's transforms along an axis of a tensor that is not empty."""
    axis, kernel = as_axis(axis, t.ndim, op), _OF_CONJUGATE.get(op, op)
    size = t.shape[axis]
    n = (2 * size - 2 if kernel == "irfft" else size) if length is None else operator.index(length)
    if not 0 < n < 1 << 32 or norm not in (None, "backward", "ortho", "forward"):
        return asarray(quietly(getattr(np.fft, op), t.numpy(), length, axis, norm))

    count, is_last = t.size // size, axis == t.ndim - 1
    inputs = n // 2 + 1 if kernel == "irfft" else n
    outputs = n // 2 + 1 if kernel == "rfft" else n
    cheapest = "rfft" if op == "fft" and kind_of(t.dtype) != "c" else kernel
    if (method := _method(cheapest, n, count, is_last)) == "chirps":
        inputs = min(inputs, size)
    else:
        kernel = cheapest  # Given room for the negative frequencies, "rfft" fills it.
    divides = (norm == "forward") != (op[0] == "i")
    scale = n**-0.5 if norm == "ortho" else 1 / n if divides else 1
    complex_ = result_type(t, complex64)
    real = float32 if complex_ is complex64 else float64
    x = _fitted(t, axis, inputs, real if kernel == "rfft" else complex_)
    x = conj(x) if op == "hfft" else x
    if method == "chirps":
        x = x.swapaxes(axis, -1)
        y = empty((*x.shape[:-1], outputs), real if kernel == "irfft" else complex_)
        by_chirps(along_axis, kernel, y.reshape(count, -1), x.reshape(count, -1), n, scale)
        y = y.swapaxes(axis, -1).contiguous()
    elif x.is_contiguous and (method == "short" or is_last):
        y = transform_lines(kernel, x, axis, outputs, scale, method == "folded")
    elif method == "folded":
        x = x.swapaxes(axis, -1).contiguous()
        y = transform_lines(kernel, x, x.ndim - 1, outputs, scale, True)
        y = y.swapaxes(axis, -1).contiguous()
    else:
        shape = (*x.shape[:axis], outputs, *x.shape[axis + 1 :])
        y = empty(shape, real if kernel == "irfft" else complex_)
        transform_frames(kernel, _frames(y, axis), _frames(x, axis), scale)
    return conj(y, out=y) if op == "ihfft" else y
