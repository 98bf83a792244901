"""Tensors as text. NumPy lays it out, so `numpy.set_printoptions` applies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorn._core.tensor import Tensor

_IMPLIED = {"bool", "int64", "float64", "complex128"}


def _printable(t: Tensor) -> tuple[NDArray[Any], int | None]:
    """An array that NumPy prints as it should t, and a threshold that overrides NumPy's own."""
    if t.dtype.name not in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return t.numpy(), None
    # NumPy would not align these dtypes. Widen what it shows, and one element to be left out.
    options = np.get_printoptions()
    if t.size <= options["threshold"]:
        return t.astype("float32").numpy(), None
    edge = options["edgeitems"]
    for axis, size in enumerate(t.shape):
        if size > 2 * edge + 1:
            t = t[(slice(None),) * axis + ([*range(edge + 1), *range(size - edge, size)],)]
    return t.astype("float32").numpy(), 0


def to_str(t: Tensor) -> str:
    array, threshold = _printable(t)
    return np.array2string(array, threshold=threshold) if t.ndim else str(array)


def to_repr(t: Tensor) -> str:
    array, threshold = _printable(t)
    options = np.get_printoptions()
    prefix = "Tensor("
    text = prefix + np.array2string(
        array, separator=", ", prefix=prefix, suffix=")", threshold=threshold
    )
    extras = []
    if t.size > options["threshold"] or (t.size == 0 and t.ndim != 1):
        extras.append(f"shape={t.shape}")
    if t.size == 0 or t.dtype.name not in _IMPLIED:
        extras.append(f"dtype={t.dtype.name}")
    if t.name is not None:
        extras.append(f"name={t.name!r}")
    if t.layout is not None:
        extras.append(f"layout={t.layout!r}")
    if not extras:
        return text + ")"
    ending = ", ".join(extras) + ")"
    fits = len(text.rpartition("\n")[2]) + len(ending) + 2 <= options["linewidth"]
    return text + (", " if fits else ",\n" + " " * len(prefix)) + ending
