"""Sliding windows, resampling and short-time spectra. Each is linear in its signal."""

from typing import Any

from tensorn._array.dtypes import complex64, result_type
from tensorn._array.shaping import moveaxis
from tensorn._core.layers.signal import resample, spectra, spectra_transposed, windows
from tensorn._core.tensor import Tensor
from tensorn._layers.interpolate import CUBIC, WIDE_CUBIC, WIDE_LANCZOS, Stretch
from tensorn._transforms.grad.graph import SINGULAR, Part, wide
from tensorn._transforms.grad.steps import Ruled, Step, rule


@rule("windows")
def _windows(step: Step, x: Tensor, axis: int, size: int, hop: int, writable: bool) -> Ruled:
    def add_to(total: Tensor, values: Tensor) -> None:
        """Adds whole windows, or one part of them all, whichever is fewer: neither overlaps."""
        places = moveaxis(windows(total, axis, size, hop, True), axis, -2)
        values, count = moveaxis(values, axis, -2), values.shape[axis]
        if count * hop < size:
            for k in range(count):
                places[..., k : k + 1, :].add_(values[..., k : k + 1, :])
        else:
            for k in range(0, size, hop):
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
