"""Drawing indices with given odds."""

import math
from typing import Any

import numpy as np

from tensorn._array.dtypes import float32, float64, int64
from tensorn._array.widening import widened
from tensorn._core.dispatch import asarray
from tensorn._core.layers.random import UNIFORM, source_of
from tensorn._core.primitives.map import log
from tensorn._core.primitives.rows import cumsum
from tensorn._core.primitives.sort import search_real, topk
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._layers.windows import integer
from tensorn._typing import ArrayLike


def _uniform(shape: tuple[int, ...], beside: Tensor, rng: Any) -> Tensor:
    if (source := source_of(rng)) is not None:
        return source.draw("multinomial", UNIFORM, 0, 1, shape, float64, beside.device)
    return asarray(np.random.default_rng(rng).random(shape), device=beside.device)


def multinomial(
    weights: ArrayLike, n: int, *, replacement: bool = False, rng: Any = None
) -> Tensor:
    """`n` int64 indices along the last axis, for each row, drawn in proportion to its weights.

    Weights are finite and not negative, and need not sum to 1. One that is 0 is never drawn.
    Without `replacement`, indices differ and are in the order of drawing. `rng` is a seed or a
    generator. On a GPU, checking the weights waits for them.
    """
    t, n = asarray(weights), integer(n, "multinomial", "n", 0)
    if t.dtype.kind == "c":
        raise TypeError(f"multinomial: not defined for {t.dtype}")
    if not t.ndim or not t.shape[-1]:
        raise ValueError(f"multinomial: weights {t.shape} has no last axis with anything to draw")
    shape = (*t.shape[:-1], n)
    if not t.size or not n:
        return empty(shape, int64, device=t.device)
    rows = (t if t.dtype == float32 else widened(t)).reshape(-1, t.shape[-1])
    tops = rows.max(1, keepdims=True)
    if not (rows.min().item() >= 0 and tops.max().item() < math.inf):
        raise ValueError(f"multinomial: weights {t.shape} has a NaN, an infinity or a negative one")
    if not tops.all():
        raise ValueError(f"multinomial: a row of weights {t.shape} is all 0")
    if replacement or n == 1:
        return _independently(rows / tops, n, rng).reshape(shape)
    if (fewest := (rows > 0).sum(1).min().item()) < n:
        raise ValueError(
            f"multinomial: cannot draw {n} without replacement, since a row of weights {t.shape} "
            f"has only {fewest} above 0"
        )
    # Each index waits an exponential time, with its weight as the rate. The first n to come win.
    waits = log(-log(_uniform(rows.shape, rows, rng)))
    indices: Tensor = topk(log(rows.astype(float64, copy=False)) - waits, n)[1]
    return indices.reshape(shape)


def _independently(shares: Tensor, n: int, rng: Any) -> Tensor:
    """Each weight, of at most 1, gets a run of whole numbers, and a draw is one of its row's.

    The sums are exact in any order, so one table serves all rows, and on either device.
    """
    count, width = shares.shape
    runs = (shares * 2.0 ** (63 - shares.size.bit_length())).astype(int64)
    ends, totals = cumsum(runs), runs.sum(1, keepdims=True)
    draws = (_uniform((count, n), shares, rng) * totals).astype(int64)
    if count == 1:
        return search_real(ends, draws, True)
    return search_real(ends, draws + (ends[width - 1 :: width, None] - totals), True) % width
