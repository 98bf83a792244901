"""Sliding windows over a tensor, and the tapers that weigh one."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import numpy as np

from tensorn._array.dtypes import float64
from tensorn._core.arguments import as_axis, as_dtype
from tensorn._core.dispatch import asarray
from tensorn._core.layers.signal import windows
from tensorn._core.operands import kind_of
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DeviceLike, DType

Ints = SupportsIndex | Iterable[SupportsIndex]


def integer(value: Any, op: str, name: str, least: int) -> int:
    """An argument that must be an integer, and at least `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None
    if not least <= number < 2**63:
        bound = f"at least {least}" if number < least else "under 2**63"
        raise ValueError(f"{op}: {name} must be {bound}, not {number}")
    return number


def listed(value: Any, count: int = 1) -> tuple[Any, ...]:
    """The items of a sequence, or `count` times a lone number."""
    if type(value) in (int, float) or getattr(value, "ndim", 1) == 0:
        return (value,) * count
    return tuple(value) if hasattr(value, "__iter__") else (value,) * count


def sliding_window_view(
    x: ArrayLike,
    window_shape: Ints,
    axis: Ints | None = None,
    *,
    step: Ints = 1,
    subok: bool = False,
    writeable: bool = False,
) -> Tensor:
    """A read-only view of every window of this shape, whose elements lie along new last axes.

    Without `axis`, the shape has a size for each axis. `step` is the distance between windows. It
    gives what slicing the result would, but its gradient has no room for the windows left out.
    Even with `writeable`, windows that overlap cannot be written at once.
    """
    op, t = "sliding_window_view", asarray(x)
    sizes = listed(window_shape)
    axes = range(t.ndim) if axis is None else [as_axis(each, t.ndim, op) for each in listed(axis)]
    steps = listed(step, len(sizes))
    if not len(sizes) == len(axes) == len(steps):
        raise ValueError(
            f"{op}: each of {len(axes)} axes of x {t.shape} needs a size and a step, but "
            f"window_shape is {window_shape} and step is {step}"
        )
    view = t
    for along, size, apart in zip(axes, sizes, steps, strict=True):
        size = integer(size, op, "a window's size", 0)
        if size > view.shape[along]:
            raise ValueError(
                f"{op}: window {window_shape} does not fit axis {along} of x {t.shape}"
            )
        view = windows(view, along, size, integer(apart, op, "step", 1), writeable)
    return view if sizes else t.view()


def _taper(
    op: str, shape: Callable[[Any], Any], length: int, periodic: bool, dtype: DType, device: Any
) -> Tensor:
    """`shape` gives the values at distances from the middle, where 1 is an end."""
    length, dtype = (
        integer(length, op, "window_length", 0),
        as_dtype(float64 if dtype is None else dtype),
    )
    if kind_of(dtype) != "f":
        raise TypeError(f"{op}: needs a real float dtype, got {dtype}")
    span = length if periodic else length - 1
    values = shape(abs(2 * np.arange(length) - span) / span) if length > 1 else np.ones(length)
    return asarray(values, dtype, device=device)


def hann_window(
    window_length: int, periodic: bool = True, *, dtype: DType = None, device: DeviceLike = None
) -> Tensor:
    """A raised cosine. A periodic window is the symmetric one that is 1 longer, without its end."""
    return _taper(
        "hann_window",
        lambda d: 0.5 + 0.5 * np.cos(np.pi * d),
        window_length,
        periodic,
        dtype,
        device,
    )


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
) -> Tensor:
    """A cosine of amplitude `beta`, raised by `alpha`. `periodic` is as for `hann_window`."""

    def shape(d: Any) -> Any:
        return alpha + beta * np.cos(np.pi * d)

    return _taper("hamming_window", shape, window_length, periodic, dtype, device)


def blackman_window(
    window_length: int, periodic: bool = True, *, dtype: DType = None, device: DeviceLike = None
) -> Tensor:
    """Blackman's sum of two cosines. `periodic` is as for `hann_window`."""

    def shape(d: Any) -> Any:
        return 0.42 + 0.5 * np.cos(np.pi * d) + 0.08 * np.cos(2 * np.pi * d)

    return _taper("blackman_window", shape, window_length, periodic, dtype, device)


def bartlett_window(
    window_length: int, periodic: bool = True, *, dtype: DType = None, device: DeviceLike = None
) -> Tensor:
    """A triangle. `periodic` is as for `hann_window`."""
    return _taper("bartlett_window", lambda d: 1 - d, window_length, periodic, dtype, device)


def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
) -> Tensor:
    """Kaiser's window, which a greater `beta` narrows. `periodic` is as for `hann_window`."""
    if not abs(beta) <= 700:  # Beyond that, the Bessel function overflows.
        raise ValueError(f"kaiser_window: beta must be at most 700 in size, not {beta}")

    def shape(d: Any) -> Any:
        return np.i0(beta * np.sqrt(1 - d * d)) / np.i0(beta)

    return _taper("kaiser_window", shape, window_length, periodic, dtype, device)
