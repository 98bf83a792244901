"""Many transforms along one axis, on all of the CPU's threads.

Short rows that are real, or become so, go to the kernel of `stft`, which transforms a vector's
worth of rows at once. Others go to NumPy's pocketfft in pieces, which are cut by the shape alone.
"""

import math
from typing import Any

import numpy as np

from tensorn._array.creation import full
from tensorn._array.dtypes import finfo, kind_of
from tensorn._array.shaping import along, moveaxis
from tensorn._core.arguments import as_axis
from tensorn._core.layers.signal import has_spectra, spectra, spectra_transposed
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn.fft._pieces import for_each

WORTH_DIVIDING = 1 << 14  # Elements.
_PIECE = 1 << 15  # Elements enough to hide the cost of a call.
_LANES = 16  # The most rows that either kernel transforms at once.


def _real_rows(t: Tensor, axis: int, norm: str | None) -> Tensor:
    rows, length = moveaxis(t, axis, -1), t.shape[axis]
    found = spectra(rows.reshape(1, -1, length))[0].reshape(-1, *rows.shape[:-1])
    result = moveaxis(found, 0, axis).contiguous()
    if norm in ("ortho", "forward"):
        result.view(t.dtype).div_(length if norm == "forward" else math.sqrt(length))
    return result


def _to_real_rows(t: Tensor, axis: int, length: int, norm: str | None) -> Tensor:
    """`irfft`: the real part of the conjugate's transform, with each frequency counted twice."""
    rows, real = moveaxis(t, axis, -1).contiguous(), finfo(t).dtype
    scale = 1 if norm == "forward" else math.sqrt(length) if norm == "ortho" else length
    weights = full((rows.shape[-1], 2), [2 / scale, -2 / scale], real)
    pairs = rows.view(real).reshape(-1, *weights.shape) * weights
    for own_negative in (0,) if length % 2 else (0, -1):
        pairs[:, own_negative, 0] /= 2
        pairs[:, own_negative, 1] = 0
    found = spectra_transposed(pairs.view(t.dtype).transpose(2, 1, 0), length)
    return moveaxis(found.reshape(*rows.shape[:-1], length), -1, axis).contiguous()


def along_axis(op: str, t: Tensor, length: Any, axis: Any, norm: str | None) -> Tensor:
    """One of NumPy's transforms along an axis of a tensor that has others too."""
    transform = getattr(np.fft, op)
    array: Any = t.numpy()
    axis = as_axis(axis, t.ndim, op)
    others = [i for i in range(t.ndim) if i != axis]
    cut = next((i for i in others if t.shape[i] >= _LANES), max(others, key=t.shape.__getitem__))
    nothing = transform(array[along(cut, slice(0))], length, axis, norm)  # It checks the options.
    size, new_size = t.shape[axis], nothing.shape[axis]
    if t.size >= _LANES * size:
        if op == "rfft" and length in (None, size) and has_spectra(t, size):
            return _real_rows(t, axis, norm)
        is_half = kind_of(t.dtype) == "c" and size == new_size // 2 + 1
        if op == "irfft" and is_half and has_spectra(t, new_size):
            return _to_real_rows(t, axis, new_size, norm)
    result = empty((*nothing.shape[:cut], t.shape[cut], *nothing.shape[cut + 1 :]), nothing.dtype)
    target = result.numpy()

    def run(key: tuple[Any, ...]) -> None:
        with np.errstate(all="ignore"):
            found = transform(array[key], length, axis, norm, part := target[key])
        if found is not part:  # NumPy's hfft ignores its destination.
            part[...] = found

    step = -(-_PIECE * t.shape[cut] // t.size)
    if t.shape[cut] >= 4 * _LANES:
        step += -step % _LANES
    keys = [along(cut, slice(start, start + step)) for start in range(0, t.shape[cut], step)]
    for_each(run, keys, 5.0 * result.size)
    return result
