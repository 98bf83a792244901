"""The gradients of the transforms. The matrix of a complex one is its own transpose."""

import operator
from typing import Any

from tensorn._array.creation import full
from tensorn._array.padding import pad
from tensorn._array.shaping import along
from tensorn._core.dispatch import apply
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.steps import Ruled, Step, rule
from tensorn.fft._fourier import FOURIER, axis_by_axis

_TRANSPOSES = {"rfft": "fft", "ihfft": "ifft", "irfft": "ihfft", "hfft": "rfft"}


def _resized(t: Tensor, axis: int, size: int) -> Tensor:
    missing = size - t.shape[axis]
    return pad(t, {axis: (0, missing)}) if missing > 0 else t[along(axis, slice(size))]


@rule(FOURIER.name)
def _fourier(step: Step, x: Tensor, op: str, length: Any, axis: Any, norm: str | None) -> Ruled:
    primitive = step.primitive
    if op.endswith("n"):
        return step.through(axis_by_axis, x, op, length, axis, norm)
    result = step.run()
    axis = operator.index(axis) % x.ndim
    size, is_of_half = x.shape[axis], op in ("irfft", "hfft")
    length = result.shape[axis] if is_of_half else size if length is None else length

    def backward(g: Tensor) -> list[Tensor]:
        spectrum = apply(primitive, (g,), (_TRANSPOSES.get(op, op), length, axis, norm))
        if is_of_half:  # Each frequency stood for its negative too, unless it is its own.
            counts = full(spectrum.shape[axis], 1, g.dtype, device=g.device)
            counts[1 : (length + 1) // 2] = 2
            spectrum = spectrum * counts.reshape(-1, *[1] * (g.ndim - axis - 1))
        return [_resized(spectrum, axis, size)]

    step.guard(lambda live: [live.sum(axis, keepdims=True)])
    return result, backward
