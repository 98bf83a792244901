"""Times `fuse` against the same code unfused, where tensors are small enough for its cost to show.

Each figure is the fused time over the plain one, so under 1 `fuse` is the faster.

  python -m bench.fusion
"""

from collections.abc import Callable
from functools import partial

import tensorn as tn
from bench.harness.timing import batch_timer, best_batch, best_in_turns

Tensors = list[tn.Tensor]

ROUNDS, SECONDS, COUNT = 8, 0.02, 20
SIZES = (16, 1000, 10_000, 50_000, 200_000)


def momentum(weights: Tensors, gradients: Tensors, moments: Tensors) -> None:
    for weight, gradient, moment in zip(weights, gradients, moments, strict=True):
        moment *= 0.9
        moment += 0.1 * gradient
        weight -= 0.01 * moment


def rmsprop(weights: Tensors, gradients: Tensors, moments: Tensors) -> None:
    for weight, gradient, moment in zip(weights, gradients, moments, strict=True):
        moment[...] = 0.9 * moment + 0.1 * gradient * gradient
        weight -= 0.01 * gradient / (tn.sqrt(moment) + 1e-3)


def affine(xs: Tensors, scales: Tensors, shifts: Tensors) -> Tensors:
    return [x * scale + shift for x, scale, shift in zip(xs, scales, shifts, strict=True)]


def ratio(f: Callable[..., object], size: int, dtype: str) -> float:
    given = [[tn.ones(size, dtype) for _ in range(COUNT)] for _ in range(3)]
    timers = {
        name: partial(best_batch, batch_timer("f(*given)", {"f": each, "given": given}), SECONDS)
        for name, each in (("plain", f), ("fused", tn.fuse(f)))
    }
    times = best_in_turns(timers, ROUNDS)
    return times["fused"] / times["plain"]


def main() -> None:
    print(f"{'elements':18}", *(f"{size:8}" for size in SIZES))
    for dtype in ("float32", "bfloat16"):
        for f in (momentum, rmsprop, affine):
            ratios = (f"{ratio(f, size, dtype):8.2f}" for size in SIZES)
            print(f"{f.__name__:9}{dtype:9}", *ratios, flush=True)


if __name__ == "__main__":
    main()
