"""Transforms along one axis on the CPU, with all of its threads for large ones.

The kernel of `stft` transforms a vector's worth of short lines at once. A long line is folded into
a matrix, whose columns and then rows are such lines. A length with a large prime factor becomes a
convolution. NumPy's pocketfft takes a few lines that are neither short nor long. Every choice
depends on the shape alone.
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
from tensorn._core.layers.signal import has_spectra, transform_frames, transform_lines
from tensorn._core.operands import cast, result_type
from tensorn._core.primitives.map import conj
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor
from tensorn.fft._chirps import by_chirps
from tensorn.fft._pieces import for_each

_WORTH_DIVIDING = 1 << 13  # Elements.
_PIECE = 1 << 15  # Elements enough to hide the cost of a call.
_LANES = 16  # The most lines that either kernel transforms at once.
_LONG = 4096  # Beyond this, a vector's worth of lines overflows the second-level cache.
_SHORT = 256  # Up to this, one line beats NumPy though the other lanes are idle.
_WORTH_FOLDING = {"fft": 1000, "ifft": 1000, "rfft": 3000, "irfft": 1 << 13}  # Elements.
_WORTH_CHIRPS = 800_000  # Of the estimate of NumPy's work in `_method`.
_ON_HOST = empty(0)
_OF_CONJUGATE = {"hfft": "irfft", "ihfft": "rfft"}


def _frames(t: Tensor, axis: int) -> Tensor:
    """As (signals, frames, elements), with frames that are many and, if they can be, neighbours."""
    before, after = math.prod(t.shape[:axis]), math.prod(t.shape[axis + 1 :])
    lines = t.reshape(before, -1, after)
    return lines.transpose(2, 0, 1) if after < min(before, _LANES // 2) else lines.mT


@functools.lru_cache(64)
def _height(length: int) -> int:
    """The largest factor up to the root, or one near it that fills whole vectors."""
    factors = [k for k in range(1, math.isqrt(length) + 1) if length % k == 0]
    whole = [k for k in factors if k % _LANES == 0 and 2 * k > factors[-1]]
    return (whole or factors)[-1]


def _largest_prime(length: int) -> int:
    height = _height(length)
    return length if height == 1 else max(map(_largest_prime, (height, length // height)))


def _folded(op: str, y: Tensor, x: Tensor, length: int, scale: float) -> None:
    """Transforms the rows of x. Samples are (height, width), and frequencies (width, height).

    Of a real signal's frequencies, half of the columns are computed: the others mirror them.
    """
    count, height = len(x), _height(length)
    width, half = length // height, height // 2 + 1
    if op in ("fft", "ifft"):
        between = y.reshape(count, width, height)
        transform_frames(op, between, x.reshape(count, height, width).mT, 1)
        transform_frames(op, between.mT, between.mT, scale, length)
        return
    spectrum = y if op == "rfft" else x
    columns = empty((count, width, half), spectrum.dtype)
    rows, rest = divmod(length // 2 + 1, height)
    if op == "rfft":
        transform_frames(op, columns, x.reshape(count, height, width).mT, 1)
        transform_frames("fft", columns.mT, columns.mT, scale, length)
        mirror = columns[:, ::-1, height - half : 0 : -1]
        whole, last = y[:, : rows * height].reshape(count, rows, height), y[:, rows * height :]
        whole[..., :half] = columns[:, :rows]
        conj(mirror[:, :rows], out=whole[..., half:])
        last[...] = columns[:, rows, :rest]
        y[:, :: length // 2 if length % 2 == 0 else length].imag[...] = 0
        return
    whole, above = x[:, : rows * height].reshape(count, rows, height), width - rows - 1
    columns[:, :rows] = whole[..., :half]
    columns[:, rows, :rest] = x[:, rows * height :]
    # Frequency k beyond the middle is the conjugate of frequency length - k.
    middle = length - rows * height
    conj(x[:, middle - rest : middle - half : -1], out=columns[:, rows, rest:])
    conj(whole[:, :above, : height - half : -1][:, ::-1], out=columns[:, rows + 1 :, 1:])
    conj(x[:, above * height : 0 : -height], out=columns[:, rows + 1 :, 0])
    columns[:, 0, 0].imag[...] = 0
    if length % 2 == 0:
        columns[:, rows, rest - 1].imag[...] = 0
    transform_frames("ifft", columns.mT, columns.mT, 1)
    transform_frames(op, y.reshape(count, height, width).mT, columns, scale, length)


def _fitted(t: Tensor, axis: int, size: int, dtype: Any) -> Tensor:
    """Cut, or filled up with zeros."""
    if size <= t.shape[axis]:
        return cast(t if size == t.shape[axis] else t[along(axis, slice(size))], dtype)
    padded = zeros((*t.shape[:axis], size, *t.shape[axis + 1 :]), dtype)
    padded[along(axis, slice(t.shape[axis]))] = t
    return padded


@functools.lru_cache(256)
def _method(kernel: str, n: int, count: int, size: int) -> str:
    """For `count` lines of length n, in a tensor of this size: short, folded, chirps or numpy."""
    if not 0 < n < 1 << 32:
        return "numpy"
    if count >= _LANES // 2 and n <= _LONG and size >= _WORTH_DIVIDING:
        return "short" if has_spectra(_ON_HOST, n) else "chirps"
    # Idle lanes cost less than a call of NumPy, unless a large prime factor makes them dear.
    is_few = size < _WORTH_DIVIDING and n <= _SHORT * min(count, _LANES)
    if is_few and has_spectra(_ON_HOST, n) and (count >= 4 or n < 100 or _height(n) > 2):
        return "short"
    height = _height(n)
    folds = (
        height >= _LANES and has_spectra(_ON_HOST, height) and has_spectra(_ON_HOST, n // height)
    )
    if folds:
        return "folded" if size >= _WORTH_FOLDING[kernel] else "numpy"
    # NumPy's time for an element grows with the largest prime, until it takes to chirps itself.
    prime = min(_largest_prime(n), 300)
    return "chirps" if prime > _LANES and n * prime * (3 + count) >= _WORTH_CHIRPS else "numpy"


def along_axis(op: str, t: Tensor, length: Any, axis: Any, norm: str | None) -> Tensor:
    """One of NumPy's transforms along an axis of a tensor that is not empty."""
    axis, kernel = as_axis(axis, t.ndim, op), _OF_CONJUGATE.get(op, op)
    size = t.shape[axis]
    n = (2 * size - 2 if kernel == "irfft" else size) if length is None else operator.index(length)
    count = t.size // size
    method = _method(kernel, n, count, t.size)
    if method == "numpy" or norm not in (None, "backward", "ortho", "forward"):
        return _in_pieces(op, t, length, axis, norm)

    divides = (norm == "forward") != (op[0] == "i")
    scale = n**-0.5 if norm == "ortho" else 1 / n if divides else 1
    complex_ = result_type(t, complex64)
    real = float32 if complex_ is complex64 else float64
    inputs = n // 2 + 1 if kernel == "irfft" else n
    if method == "chirps":
        inputs = min(inputs, size)
    x = _fitted(t, axis, inputs, real if kernel == "rfft" else complex_)
    x = conj(x) if op == "hfft" else x
    if method == "short" and x.is_contiguous:
        y = transform_lines(kernel, x, axis, n, scale)
        return conj(y, out=y) if op == "ihfft" else y
    is_short = method == "short"
    x = x if is_short else x.swapaxes(axis, -1)
    shape = list(x.shape)
    shape[axis if is_short else -1] = n // 2 + 1 if kernel == "rfft" else n
    y = empty(shape, real if kernel == "irfft" else complex_)
    if is_short:
        transform_frames(kernel, _frames(y, axis), _frames(x, axis), scale)
    else:
        run = _folded if method == "folded" else functools.partial(by_chirps, along_axis)
        run(kernel, y.reshape(count, -1), x.reshape(count, -1), n, scale)
        y = y.swapaxes(axis, -1).contiguous()
    return conj(y, out=y) if op == "ihfft" else y


def _in_pieces(op: str, t: Tensor, length: Any, axis: int, norm: str | None) -> Tensor:
    transform = getattr(np.fft, op)
    array: Any = t.numpy()
    if t.ndim == 1 or t.size < _WORTH_DIVIDING:
        return asarray(quietly(transform, array, length, axis, norm))
    others = [i for i in range(t.ndim) if i != axis]
    cut = next((i for i in others if t.shape[i] >= _LANES), max(others, key=t.shape.__getitem__))
    nothing = transform(array[along(cut, slice(0))], length, axis, norm)  # It checks the options.
    result = empty((*nothing.shape[:cut], t.shape[cut], *nothing.shape[cut + 1 :]), nothing.dtype)
    target = result.numpy()

    def run(key: tuple[Any, ...]) -> None:
        found = quietly(transform, array[key], length, axis, norm, part := target[key])
        if found is not part:  # NumPy's hfft ignores its destination.
            part[...] = found

    step = -(-_PIECE * t.shape[cut] // t.size)
    if t.shape[cut] >= 4 * _LANES:
        step += -step % _LANES
    keys = [along(cut, slice(start, start + step)) for start in range(0, t.shape[cut], step)]
    for_each(run, keys, 5.0 * result.size)
    return result
