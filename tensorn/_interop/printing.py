"""Tensors as text. NumPy lays it out, so `numpy.set_printoptions` applies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorn._array.hosting import lacks_dtype
from tensorn._core.handle import peek
from tensorn._core.tensor import Tensor

_IMPLIED = {"bool", "int64", "float64", "complex128"}


def _printable(t: Tensor) -> tuple[NDArray[Any], int | None]:
    """An array that NumPy prints as it should t, and a threshold that overrides NumPy's own."""
    # NumPy would not align the columns of ml_dtypes' dtypes.
    unaligned = lacks_dtype(t)
    if t.device.type == "cpu" and not unaligned:
        return peek(t), None
    # Fetch and widen only what NumPy shows, and one element for it to leave out.
    dtype = "float32" if unaligned else t.dtype
    options = np.get_printoptions()
    if t.size <= options["threshold"]:
        return peek(t.to("cpu", dtype)), None
    edge = options["edgeitems"]
    shown = [sorted({*range(size)[: edge + 1], *range(size)[size - edge :]}) for size in t.shape]
    return peek(t[np.ix_(*shown)].to("cpu", dtype)), 0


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
    if t.device.type != "cpu":
        extras.append(f"device='{t.device}'")
    if t.name is not None:
        extras.append(f"name={t.name!r}")
    if t.layout is not None:
        extras.append(f"layout={t.layout!r}")
    if not extras:
        return text + ")"
    ending = ", ".join(extras) + ")"
    fits = len(text.rpartition("\n")[2]) + len(ending) + 2 <= options["linewidth"]
    return text + (", " if fits else ",\n" + " " * len(prefix)) + ending
