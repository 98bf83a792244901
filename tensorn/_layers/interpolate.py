"""Resizing signals, images and volumes."""

import math
from collections.abc import Sequence

from tensorn._array.creation import arange
from tensorn._array.dtypes import float32, iinfo, int64
from tensorn._array.selection import take
from tensorn._core.dispatch import asarray
from tensorn._core.layers.signal import resample
from tensorn._core.operands import result_type
from tensorn._core.primitives.map import clip
from tensorn._core.tensor import Tensor
from tensorn._layers.windows import integer, listed
from tensorn._typing import ArrayLike

# In the order of cuda/signal/taps.h.
NEAREST, NEAREST_EXACT, AREA, LINEAR, CUBIC, WIDE_LINEAR, WIDE_CUBIC, WIDE_LANCZOS = range(8)

Stretch = tuple[int, int, float, int, bool]  # The fields of a tn_stretch.

# Each mode's filter, the one for `antialias`, and how many axes it takes.
_MODES = {
    "nearest": (NEAREST, None, (3, 4, 5)),
    "nearest-exact": (NEAREST_EXACT, None, (3, 4, 5)),
    "area": (AREA, None, (3, 4, 5)),
    "linear": (LINEAR, WIDE_LINEAR, (3,)),
    "bilinear": (LINEAR, WIDE_LINEAR, (4,)),
    "trilinear": (LINEAR, WIDE_LINEAR, (5,)),
    "bicubic": (CUBIC, WIDE_CUBIC, (4,)),
    "lanczos": (None, WIDE_LANCZOS, (4,)),
}
_SHAPES = {3: "length", 4: "height, width", 5: "depth, height, width"}


def interpolate(
    x: ArrayLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """(batch, channels, ...) with its one to three further axes resized, as PyTorch does it.

    Give their new `size`, or a `scale_factor`. `mode` is "nearest", "nearest-exact" or "area", or
    by the number of axes "linear"; "bilinear", "bicubic" or "lanczos"; or "trilinear". For those
    last five, `align_corners` keeps the centres of the corner samples in place, and `antialias`
    widens the filter when shrinking. `recompute_scale_factor` spaces the samples by the rounded
    size. The result has x's dtype, so integers are rounded and clamped, and has its channels side
    by side if x has.
    """
    t = asarray(x)
    kind = _filter(mode, t.shape, align_corners, antialias)
    lengths, aligned = t.shape[2:], bool(align_corners)
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate: give either size or scale_factor for x {t.shape}")
    if size is not None and recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
    given = listed(scale_factor if size is None else size, len(lengths))
    if len(given) != len(lengths):
        raise ValueError(f"interpolate: x {t.shape} has {len(lengths)} axes to resize, got {given}")
    stretches = []
    for old, wanted in zip(lengths, given, strict=True):
        new = _scaled(old, wanted) if size is None else integer(wanted, "interpolate", "size", 0)
        if not (old and 0 < new < 2**62):
            raise ValueError(f"interpolate: cannot resize an axis of x {t.shape} to {new} samples")
        if new == old and (kind == LINEAR or antialias):  # Even if the factor is not quite 1.
            step = 1.0
        elif aligned:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            keeps_factor = size is None and not recompute_scale_factor and kind != AREA
            step = 1 / float(wanted) if keeps_factor else old / new
        stretches.append((old, new, step, kind, aligned))
    if t.dtype.kind in "biu":
        return _of_integers(t, tuple(stretches), mode)
    return resample(t, tuple(stretches))


def _filter(mode: str, shape: tuple[int, ...], align_corners: bool | None, antialias: bool) -> int:
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    plain, wide, ranks = _MODES[mode]
    if len(shape) not in ranks:
        wanted = " or ".join(f"(batch, channels, {_SHAPES[rank]})" for rank in ranks)
        raise ValueError(f"interpolate: mode {mode!r} needs x of {wanted}, not {shape}")
    if align_corners is not None and wide is None:
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners")
    kind = wide if antialias else plain
    if kind is None:
        raise ValueError(f"interpolate: mode {mode!r} needs antialias={not antialias}")
    return kind


def _scaled(length: int, factor: float) -> int:
    if isinstance(factor, str | complex) or not hasattr(factor, "__float__"):
        raise TypeError(f"interpolate: scale_factor must be a number, not {factor!r}")
    if not 0 < float(factor) < 2**62:
        raise ValueError(f"interpolate: scale_factor must be positive and finite, not {factor}")
    return math.floor(length * float(factor))


def _of_integers(t: Tensor, stretches: tuple[Stretch, ...], mode: str) -> Tensor:
    """The kernels compute in floats, which hold every integer of up to 32 bits."""
    if stretches[0][3] in (NEAREST, NEAREST_EXACT):
        if t.itemsize < 8:
            return resample(t, stretches)
        for axis, stretch in enumerate(stretches, 2):
            places = arange(stretch[0], dtype=int64, device=t.device)[None, None]
            t = take(t, resample(places, (stretch,))[0, 0], axis)
        return t
    if t.dtype.kind == "b":
        raise TypeError(f"interpolate: mode {mode!r} is not defined for bool")
    y, info = resample(t, stretches, False, result_type(t, float32)).round(), iinfo(t.dtype)
    return clip(y, float(info.min), float(info.max), out=y).astype(t.dtype)
