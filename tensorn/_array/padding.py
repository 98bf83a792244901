"""Padding a tensor at the ends of its axes."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorn._array.dtypes import can_cast
from tensorn._array.hosting import lacks_dtype, on_host
from tensorn._array.operands import gpu_of
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axis
from tensorn._core.dispatch import asarray
from tensorn._core.handle import is_differentiated
from tensorn._core.operands import among
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

MODES = ("constant", "edge", "reflect", "symmetric", "wrap", "empty")
_NUMPYS_MODES = ("linear_ramp", "maximum", "mean", "median", "minimum")


def pad(
    x: ArrayLike,
    /,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    **options: Any,
) -> Tensor:
    """A copy with more elements at the ends of the axes, as in NumPy.

    `pad_width` and `constant_values` are one number, a (before, after) pair, or a pair for each
    axis; `pad_width` may also map axes to widths. `mode` is "constant", "edge", "reflect" (about
    the last element), "symmetric" (which repeats it), "wrap" or "empty". NumPy computes its other
    modes and options, on the CPU and without a gradient.
    """
    t = among(x, constant_values)
    if options or callable(mode) or mode in _NUMPYS_MODES:
        if mode == "constant" or not (callable(mode) or mode in MODES + _NUMPYS_MODES):
            raise TypeError(f"pad: mode {mode!r} takes no {' or '.join(options)}")
        wide = t.astype("float32") if lacks_dtype(t) else t
        padded: Tensor = on_host(np.pad, wide, _read_widths(pad_width, t.ndim), mode, **options)
        return padded.astype(t.dtype, copy=False)
    if mode not in MODES:
        modes = ", ".join(map(repr, MODES + _NUMPYS_MODES))
        raise ValueError(f"pad: mode must be one of {modes}, not {mode!r}")
    widths = _read_widths(pad_width, t.ndim)
    values = _pairs(constant_values, t.ndim, "constant_values")
    inside = [slice(before, before + n) for n, (before, _) in zip(t.shape, widths, strict=True)]
    shape = [part.stop + after for part, (_, after) in zip(inside, widths, strict=True)]
    out = empty(shape, dtype=t.dtype, device=t.device)
    out[(*inside, ...)] = t
    for axis, size in enumerate(t.shape):
        if mode == "empty" or size == shape[axis]:
            continue
        if size == 0 and mode != "constant":
            raise ValueError(f"pad: mode {mode!r} cannot extend the empty axis {axis} of {t.shape}")
        slab = out[(*(slice(None),) * (axis + 1), *inside[axis + 1 :])]
        backward = slab[along(axis, slice(None, None, -1))]
        for view, width, value in zip((slab, backward), widths[axis], values[axis], strict=True):
            if width:
                _fill_start(view, axis, width, size, mode, value)
    return out


def _fill_start(view: Tensor, axis: int, width: int, size: int, mode: str, value: Any) -> None:
    """Fill the first `width` positions along an axis, from the `size` that follow them."""

    def part(start: int, count: int) -> Tensor:
        return view[along(axis, slice(start, start + count))]

    if mode == "constant":
        if gpu_of(value) and not (is_differentiated(value) or can_cast(value.dtype, view.dtype)):
            value = value.item()  # To be checked as a number is.
        part(0, width)[...] = value
        return
    if mode == "edge" or size == 1:
        part(0, width)[...] = part(width, 1)
        return
    period, known = size, size
    if mode != "wrap":
        skipped = int(mode == "reflect")
        period, count = 2 * (size - skipped), min(width, size - skipped)
        mirrored = part(width + skipped, count)[along(axis, slice(None, None, -1))]
        part(width - count, count)[...] = mirrored
        width, known = width - count, size + count
    while width:  # What is known repeats, so each copy can be twice as long as the last.
        shift = known // period * period
        count = min(width, shift)
        part(width - count, count)[...] = part(width - count + shift, count)
        width, known = width - count, known + count


def _read_widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, Mapping):
        pairs: list[Any] = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            (pairs[as_axis(axis, ndim, "pad")],) = _pairs(width, 1, "pad_width")
    else:
        pairs = _pairs(pad_width, ndim, "pad_width")
    try:
        widths = [(operator.index(before), operator.index(after)) for before, after in pairs]
    except TypeError:
        raise TypeError(f"pad: pad_width takes integers, not {pad_width!r}") from None
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: pad_width cannot be negative: {pad_width!r}")
    return widths


def _listed(given: Any) -> Any:
    """Nested lists of numbers, in which one that is differentiated or on a GPU stays a tensor."""
    if is_differentiated(given) or gpu_of(given):
        return [*map(_listed, given)] if given.ndim else given
    if isinstance(given, list | tuple | range):
        return [*map(_listed, given)]
    return asarray(given).tolist() if hasattr(given, "tolist") else given


def _pairs(given: Any, ndim: int, name: str) -> list[tuple[Any, Any]]:
    """`given`, broadcast to (ndim, 2)."""
    rows = _listed(given)
    if not isinstance(rows, list):
        rows = [rows]
    if not all(isinstance(row, list) for row in rows):
        rows = [rows]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"pad: {name} must be a number, a pair or {ndim} pairs, not {given!r}")
    return [(row[0], row[-1]) for row in rows] * (ndim if len(rows) == 1 else 1)
