"""`convolve` and `correlate`, which slide a kernel along a signal, and their gradient."""

from typing import Any

import tensorn as tn
from tensorn._array.dtypes import float32, float64
from tensorn._core.dispatch import Primitive, apply
from tensorn._core.operands import (
    are_plain,
    cast,
    in_common_dtype,
    is_inexact,
    together,
)
from tensorn._core.primitives.views import strided
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import at_least_single, vector
from tensorn._numpy.kernels import slide
from tensorn._transforms.grad.graph import NOT_FINITE
from tensorn._transforms.grad.steps import Ruled, Step, rule
from tensorn._typing import ArrayLike

_MOST_SLID = 64  # Up to this many taps, the CPU's own kernel beats a matrix product.
_FEW_TAPS = 12  # Up to this, one pass over shifted slices beats a matrix product.
_LONG_SIGNAL = 1 << 15


@tn.fuse
def _weigh(result: Tensor, *pairs: Tensor) -> None:
    terms = [x * weight for x, weight in zip(pairs[::2], pairs[1::2], strict=True)]
    result[...] = sum(terms[1:], terms[0])


@tn.fuse
def _weigh_where(result: Tensor, is_real: Tensor, samples: Tensor, kernel: Tensor) -> None:
    result[...] = tn.where(is_real, samples * kernel, 0).sum(1)


def _slid(signal: Tensor, kernel: Tensor, before: int, after: int) -> Tensor:
    """The products of a kernel with each window of a signal that has zeros at its ends."""
    size = kernel.size
    count = signal.size + before + after - size + 1
    is_short = size <= min(_MOST_SLID, signal.size)
    if is_short and signal.dtype in (float64, float32) and are_plain(signal, kernel):
        result = tn.empty(count, signal.dtype)
        slide(result, signal.contiguous(), kernel.contiguous(), before)
        return result

    if size <= _FEW_TAPS and signal.size >= _LONG_SIGNAL and signal.itemsize >= 4:
        result, whole = tn.empty(count, signal.dtype, device=signal.device), signal.size - size + 1
        pairs = [t for i in range(size) for t in (signal[i : i + whole], kernel[i])]
        _weigh(result[before : before + whole], *pairs)
        result[: before + 1] = _slid(signal[:size], kernel, before, 0)
        result[-after - 1 :] = _slid(signal[-size:], kernel, 0, after)
        return result

    def windows(t: Tensor) -> Tensor:
        return strided(tn.pad(t, (before, after)), (count, size), (1, 1))

    # The zeros at the ends must not meet an infinity or a NaN. A GPU is not asked if there is one.
    samples, on_cpu = windows(signal), kernel.device.type == "cpu"
    if not (is_inexact(kernel) and before + after) or (on_cpu and tn.isfinite(kernel).all()):
        return samples @ kernel
    result, end = tn.empty(count, signal.dtype, device=signal.device), max(before, count - after)
    result[before:end] = samples[before:end] @ kernel
    is_real, weights = windows(tn.ones_like(signal, bool)), at_least_single(kernel)
    for edge in (slice(before), slice(end, None)):
        _weigh_where(result[edge], is_real[edge], samples[edge], weights)
    return result


SLIDE = Primitive("slide", _slid, "signal kernel", "before after")


def _slide(signal: Tensor, kernel: Tensor, before: int, after: int) -> Tensor:
    result: Tensor = apply(SLIDE, (signal, kernel), (before, after))
    return result


@rule("slide")
def _slide_back(step: Step, signal: Tensor, kernel: Tensor, before: int, after: int) -> Ruled:
    """Both gradients are slides too, so the windows are never stored."""
    needs, length, taps = step.needs, signal.size, kernel.size
    samples, weights = step.save(signal, needs[1]), step.save(kernel, needs[0])

    def spread(g: Tensor, by: Tensor) -> Tensor:
        shorter, longer = sorted(in_common_dtype(by, g), key=len)
        last = shorter.size - 1
        return _slide(longer, shorter[::-1].clone(), last - before, last - after)

    def gathered(g: Tensor, x: Tensor) -> Tensor:
        x, g = in_common_dtype(x, g)
        return _slide(x, g.contiguous(), before, after)

    def reach(live: Tensor) -> list[Tensor]:
        marks, ones = cast(live != 0, float32), tn.ones(length, float32, device=live.device)
        each_tap = tn.ones(taps, float32, device=live.device)
        return [spread(marks, each_tap), gathered(marks, ones)]

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        x, w = samples(), weights()
        if live is not None:  # What no live result has met may be anything.
            x, w = (
                t if t is None else tn.where(met, t, 0)
                for t, met in zip((x, w), reach(live), strict=True)
            )
        return [spread(g, w) if needs[0] else None, gathered(g, x) if needs[1] else None]

    step.guard(reach, NOT_FINITE, wants_live=True)
    return step.run(), backward


def _signal(op: str, t: Tensor) -> Tensor:
    if not t.size:
        raise ValueError(f"{op}: an operand is empty")
    return vector(op, "each operand", t if t.ndim else t[None])


def _signals(op: str, a: ArrayLike, v: ArrayLike) -> list[Tensor]:
    x, y = together(a, v)
    return in_common_dtype(_signal(op, x), _signal(op, y))


def _margins(op: str, mode: str | int, size: int) -> tuple[int, int]:
    mode = {0: "valid", 1: "same", 2: "full"}[mode] if mode in (0, 1, 2) else mode
    if mode not in ("full", "same", "valid"):
        raise ValueError(f'{op}: mode must be "full", "same" or "valid", got {mode!r}')
    if mode == "same":
        return size // 2, (size - 1) // 2
    return (size - 1, size - 1) if mode == "full" else (0, 0)


def convolve(a: ArrayLike, v: ArrayLike, mode: str | int = "full") -> Tensor:
    """The discrete convolution of two vectors."""
    x, y = _signals("convolve", a, v)
    longer, shorter = (x, y) if x.size >= y.size else (y, x)
    return _slide(longer, shorter[::-1].clone(), *_margins("convolve", mode, shorter.size))


def correlate(a: ArrayLike, v: ArrayLike, mode: str | int = "valid") -> Tensor:
    """The sums of `a[n + k] * conj(v[n])` for each shift k."""
    x, y = _signals("correlate", a, v)
    margins = _margins("correlate", mode, min(x.size, y.size))
    if x.size >= y.size:
        return _slide(x, y.conj(), *margins)
    return _slide(y.conj(), x, *margins)[::-1].clone()
