"""Sliding windows, resampling and short-time spectra. Each is linear in its signal."""

from typing import Any

from tensorn._array.dtypes import complex64
from tensorn._array.padding import pad
from tensorn._array.shaping import moveaxis
from tensorn._core.dispatch import Primitive, apply, concat
from tensorn._core.layers.signal import resample, spectra, spectra_transposed, windows
from tensorn._core.operands import result_type
from tensorn._core.primitives.views import diagonal
from tensorn._core.tensor import Tensor
from tensorn._layers.interpolate import CUBIC, WIDE_CUBIC, WIDE_LANCZOS, Stretch
from tensorn._transforms.grad.graph import SINGULAR, Part, wide
from tensorn._transforms.grad.steps import Ruled, Step, rule

_FEW_PASSES = 8  # Beyond that many, each pass over the windows would use little of a cache line.


def _overlap_add(x: Tensor) -> Tensor:
    """y[..., p, :] is the sum of x[..., i, j, :] over i + j = p."""

    def whole_diagonals(t: Tensor) -> Tensor:
        return diagonal(windows(t[..., ::-1, :], t.ndim - 3, width, 1), 0, -3, -1).sum(-1, dtype)

    if x.shape[-3] < x.shape[-2]:
        x = x.swapaxes(-3, -2)
    width, dtype = x.shape[-2], wide(x.dtype)
    head = pad(x[..., : width - 1, :, :], {-3: (width - 1, 0)})
    tail = pad(x[..., 1 - width :, :, :], {-3: (0, width - 1)})
    return concat([whole_diagonals(part) for part in (head, x, tail)], -2)


# As a composition, its own gradient would have room for every window of every diagonal.
OVERLAP_ADD = Primitive("overlap_add", _overlap_add, "x")


@rule("overlap_add")
def _spread(step: Step, x: Tensor) -> Ruled:
    width = x.shape[-2]
    return step.moves(step.run(), lambda g: [windows(g, g.ndim - 2, width, 1).mT])


@rule("windows")
def _windows(step: Step, x: Tensor, axis: int, size: int, hop: int, writable: bool) -> Ruled:
    def add_to(total: Tensor, values: Tensor) -> None:
        """A window is parts of `hop` elements, and the windows' kth parts do not overlap."""
        line, values = moveaxis(total, axis, -1), moveaxis(values, axis, -2)
        places = windows(line, line.ndim - 1, size, hop, True)
        count, parts, done = values.shape[-2], size // hop, 0
        if min(count, parts) > _FEW_PASSES:
            done = parts * hop
            split = windows(values, values.ndim - 1, hop, hop)
            windows(line, line.ndim - 1, hop, hop, True)[..., : count + parts - 1, :].add_(
                apply(OVERLAP_ADD, (split,))
            )
        elif count < parts:
            done = size
            for k in range(count):
                places[..., k : k + 1, :].add_(values[..., k : k + 1, :])
        for k in range(done, size, hop):
            places[..., k : k + hop].add_(values[..., k : k + hop])

    return step.moves(step.run(), lambda g: [Part(g, add_to)], SINGULAR)


@rule("resample")
def _resample(
    step: Step, x: Tensor, stretches: tuple[Stretch, ...], transposed: bool, dtype: Any
) -> Ruled:
    def backward(g: Tensor) -> list[Tensor]:
        return [resample(g, stretches, not transposed, wide(g.dtype))]

    if stretches[0][3] in (CUBIC, WIDE_CUBIC, WIDE_LANCZOS):  # Negative taps could cancel a count.
        return step.run(), backward
    return step.moves(step.run(), backward, SINGULAR)


@rule("spectra")
def _spectra(step: Step, frames: Tensor, window: Tensor | None) -> Ruled:
    needs, length = step.needs, frames.shape[-1]
    saved_frames, saved_window = step.save(frames, needs[1]), step.save(window, needs[0])

    def backward(g: Tensor) -> list[Tensor | None]:
        back = spectra_transposed(g.astype(result_type(g, complex64), copy=False), length)
        taper = saved_window()
        return [
            (back if taper is None else back * taper) if needs[0] else None,
            back * saved_frames() if needs[1] else None,
        ]

    step.guard(lambda live: [live.sum(1)[..., None], live.sum()])
    return step.run(), backward


@rule("spectra_transposed")
def _spectra_transposed(step: Step, x: Tensor, length: int) -> Ruled:
    return step.run(), lambda g: [spectra(g.astype(wide(g.dtype), copy=False))]
