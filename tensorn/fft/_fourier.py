"""The transforms, which are all one primitive, and their frequencies."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorn._array.creation import arange
from tensorn._array.dtypes import float64
from tensorn._array.hosting import quietly
from tensorn._array.operands import delivered
from tensorn._array.shaping import along
from tensorn._array.tiling import roll
from tensorn._array.widening import widened
from tensorn._core.arguments import as_axes, as_dtype
from tensorn._core.dispatch import Primitive, apply, asarray
from tensorn._core.operands import kind_of
from tensorn._core.primitives.map import conj, positive
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, DeviceLike, DType, Out
from tensorn.fft._batches import along_axis

_Ints = Sequence[int] | None
_WORTH_HALVING = 1 << 19  # Bytes. For fewer, or along one axis, mirroring costs what it saves.
_MOST_MIRRORED = 4  # Axes, each of which doubles the number of pieces.
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
# Frequencies, and their negatives: that of 0, and then those of the rest.
_NEGATED = ((slice(1), slice(1)), (slice(1, None), slice(None, 0, -1)))


def axis_by_axis(x: Tensor, op: str, lengths: Any, axes: Any, norm: str | None) -> Tensor:
    """A transform over several axes, as one over each, in NumPy's order."""
    axes = list(range(x.ndim) if axes is None else axes)
    lengths = [None] * len(axes) if lengths is None else list(lengths)
    if len(lengths) != len(axes):
        raise ValueError(f"{op}: s has {len(lengths)} lengths, but there are {len(axes)} axes")
    steps = [
        (op[:-1] if k == len(axes) - 1 else op[:-1].replace("r", ""), n, axis)
        for k, (n, axis) in enumerate(zip(lengths, axes, strict=True))
    ]
    shape = x.shape
    for name, n, axis in steps if op == "irfftn" else reversed(steps):
        x = apply(FOURIER, (x,), (name, shape[axis] if n == -1 else n, axis, norm))
    return x


def _by_symmetry(t: Tensor, op: str, lengths: Any, axes: Any, norm: str | None) -> Tensor:
    """`fftn` or `ifftn` of real numbers. Half of the frequencies are the others' conjugates."""
    is_inverse = op == "ifftn"
    half = axis_by_axis(t, "rfftn", lengths, axes, _OPPOSITE[norm] if is_inverse else norm)
    *others, last = [axis % t.ndim for axis in axes]
    n = t.shape[last] if lengths is None or lengths[-1] in (None, -1) else int(lengths[-1])
    y, kept = empty((*half.shape[:last], n, *half.shape[last + 1 :]), half.dtype), n // 2 + 1
    (conj if is_inverse else positive)(half, out=y[along(last, slice(kept))])
    target, source = [slice(None)] * t.ndim, [slice(None)] * t.ndim
    target[last], source[last] = slice(kept, None), slice(n - kept, 0, -1)
    for cuts in itertools.product(_NEGATED, repeat=len(others)):
        for axis, cut in zip(others, cuts, strict=True):
            target[axis], source[axis] = cut
        (positive if is_inverse else conj)(half[tuple(source)], out=y[tuple(target)])
    return y


def _run(t: Tensor, op: str, lengths: Any, axes: Any, norm: str | None) -> Tensor:
    if t.device.type != "cpu":
        from tensorn.cuda._fourier import transform

        if not op.endswith("n"):
            lengths, axes = [lengths], [axes]
        return transform(op, t, lengths, axes, norm)
    if t.size and t.ndim:
        if op[-1] != "n":
            return along_axis(op, t, lengths, axes, norm)
        axes = range(t.ndim) if axes is None else axes
        if 0 < len({axis % t.ndim for axis in axes}) == len(axes):
            halves = t.nbytes >= _WORTH_HALVING and 1 < len(axes) <= _MOST_MIRRORED
            if halves and kind_of(t.dtype) != "c" and op in ("fftn", "ifftn") and norm in _OPPOSITE:
                return _by_symmetry(t, op, lengths, axes, norm)
            return axis_by_axis(t, op, lengths, axes, norm)
    return asarray(quietly(getattr(np.fft, op), t.numpy(), lengths, axes, norm))


FOURIER = Primitive("fourier", _run, "x", "op lengths axes norm")


def _transform(
    op: str, x: ArrayLike, lengths: Any, axes: Any, norm: str | None, out: Out
) -> Tensor:
    t = widened(x)
    if op in ("rfft", "rfftn", "ihfft") and kind_of(t.dtype) == "c":
        raise TypeError(f"{op}: needs real numbers, got {t.dtype}")
    result: Tensor = apply(FOURIER, (t,), (op, lengths, axes, norm))
    return result if out is None else delivered(result, out)


def _transform_axes(
    op: str, x: ArrayLike, s: _Ints, axes: _Ints, norm: str | None, out: Out
) -> Tensor:
    return _transform(
        op, x, s, range(-len(s), 0) if axes is None and s is not None else axes, norm, out
    )


def fft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The transform along an axis."""
    return _transform("fft", x, n, axis, norm, out)


def ifft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, norm, out)


def rfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The transform of real numbers along an axis, without the negative frequencies."""
    return _transform("rfft", x, n, axis, norm, out)


def irfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The inverse of `rfft`: `n` real numbers, by default an even count."""
    return _transform("irfft", x, n, axis, norm, out)


def hfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The real transform of a signal with Hermitian symmetry, given by its first half."""
    return _transform("hfft", x, n, axis, norm, out)


def ihfft(
    x: ArrayLike,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The inverse of `hfft`."""
    return _transform("ihfft", x, n, axis, norm, out)


def fftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The transform along several axes: by default all, or the last `len(s)`."""
    return _transform_axes("fftn", x, s, axes, norm, out)


def ifftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return _transform_axes("ifftn", x, s, axes, norm, out)


def rfftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """`fftn` of real numbers, without the negative frequencies of the last of the axes."""
    return _transform_axes("rfftn", x, s, axes, norm, out)


def irfftn(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """The inverse of `rfftn`."""
    return _transform_axes("irfftn", x, s, axes, norm, out)


def fft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """`fftn` over the last two axes."""
    return fftn(x, s, axes, norm, out)


def ifft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """`ifftn` over the last two axes."""
    return ifftn(x, s, axes, norm, out)


def rfft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """`rfftn` over the last two axes."""
    return rfftn(x, s, axes, norm, out)


def irfft2(
    x: ArrayLike,
    /,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = "backward",
    out: Out = None,
) -> Tensor:
    """`irfftn` over the last two axes."""
    return irfftn(x, s, axes, norm, out)


def _frequencies(op: str, n: int, d: ArrayLike, dtype: DType, device: DeviceLike) -> Tensor:
    dtype = as_dtype(float64 if dtype is None else dtype)
    if kind_of(dtype) != "f":
        raise TypeError(f"{op}: needs a real float dtype, got {dtype}")
    if (n := operator.index(n)) < 1:
        raise ValueError(f"{op}: n must be at least 1, got {n}")
    if type(d) is Tensor:
        d = asarray(d, device=device)
        device = d.device
    cycles = arange(n if op == "fftfreq" else n // 2 + 1, dtype=float64, device=device)
    if op == "fftfreq":
        cycles[(n + 1) // 2 :] -= n
    frequencies: Tensor = cycles / (n * d)
    return frequencies.astype(dtype, copy=False)


def fftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DType = None, device: DeviceLike = None
) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(
    n: int, /, d: ArrayLike = 1.0, *, dtype: DType = None, device: DeviceLike = None
) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _half_turn(op: str, x: ArrayLike, axes: Axes, direction: int) -> Tensor:
    t = asarray(x)
    turned = as_axes(axes, t.ndim, op)
    return roll(t, [direction * (t.shape[axis] // 2) for axis in turned], turned)


def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of some axes, or of all."""
    return _half_turn("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _half_turn("ifftshift", x, axes, -1)
