"""Many transforms along one axis, on all of the CPU's threads.

Short real rows go to the kernel of `stft`, which transforms a vector's worth of rows at once.
Others go to NumPy's pocketfft in pieces, which are cut by the shape alone.
"""

import math
from typing import Any

import numpy as np

from tensorn._array.shaping import along, moveaxis
from tensorn._core.arguments import as_axis
from tensorn._core.layers.signal import has_spectra, spectra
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


def along_axis(op: str, t: Tensor, length: Any, axis: Any, norm: str | None) -> Tensor:
    """One of NumPy's transforms along an axis of a tensor that has others too."""
    transform = getattr(np.fft, op)
    array: Any = t.numpy()
    axis = as_axis(axis, t.ndim, op)
    others = [i for i in range(t.ndim) if i != axis]
    cut = next((i for i in others if t.shape[i] >= _LANES), max(others, key=t.shape.__getitem__))
    nothing = transform(array[along(cut, slice(0))], length, axis, norm)  # It checks the options.
    size = t.shape[axis]
    if op == "rfft" and length in (None, size) and t.size >= _LANES * size and has_spectra(t, size):
        return _real_rows(t, axis, norm)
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
