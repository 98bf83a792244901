"""Attention. Its backward kernel computes the weights again, a tile at a time."""

import math
from typing import Any

from tensorn._array.dtypes import float32
from tensorn._core.dispatch import apply, primitives
from tensorn._core.layers.attention import attention
from tensorn._core.primitives.map import where
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, fitted, wide
from tensorn._transforms.grad.steps import Ruled, Step, refuse, rule

_FORWARD, _BACKWARD = primitives["attention_forward"], primitives["attention_backward"]
_OF_SCORES = 8  # The bit that asks for their gradient, after those of q, k and v.
MOST_SCORES = 1 << 22  # Whose gradients are held at once, on their way to a smaller mask's.


def _by_key_heads(g: Any, shape: tuple[int, ...]) -> Any:
    """Sums each run of query heads that shared one of several key heads."""
    if g is None or len(shape) < 3 or shape[-3] in (1, g.shape[-3]):
        return g
    return g.reshape(*g.shape[:-3], shape[-3], g.shape[-3] // shape[-3], *g.shape[-2:]).sum(-3)


def _of_shared_mask(operands: list[Any], causal: bool, scale: Any, rows: int) -> Tensor:
    """The gradient of a mask that is broadcast, summed for so many queries at a time."""
    q, k, v, out, g, mask, statistics = operands
    queries, keys = q.shape[-2], k.shape[-2]
    total = zeros(mask.shape, wide(mask.dtype), device=mask.device)
    matrices = [t.reshape((1,) * (2 - t.ndim) + t.shape) for t in (mask, total)]
    for first in range(max(queries - keys, 0) if causal else 0, queries, rows):
        own = slice(first, last := min(first + rows, queries))
        seen = slice(last + keys - queries if causal else keys)
        terms, sums = (t[..., own if t.shape[-2] > 1 else slice(None), seen] for t in matrices)
        parts = (
            *(t[..., at, :] for t, at in ((q, own), (k, seen), (v, seen), (out, own), (g, own))),
            terms,
            None if statistics is None else statistics[..., own].contiguous(),
        )
        of_scores = apply(_BACKWARD, parts, (causal, scale, _OF_SCORES))[3]
        sums.add_(fitted(of_scores, sums.shape, sums.dtype))
    return total


@rule("attention attention_forward")
def _attention(
    step: Step, q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: Any, scale: Any
) -> Ruled:
    out, statistics = apply(_FORWARD, step.operands, step.parameters)
    if step.primitive is _FORWARD:  # An outer tape meets this half in place of the whole.
        return step.through(
            lambda: (attention(q, k, v, mask, causal=causal, scale=scale), statistics)
        )
    if out.dtype.itemsize == 1:  # The backward pass needs a finer result.
        return step.through(
            lambda: attention(q.astype(float32), k, v, mask, causal=causal, scale=scale).astype(
                out.dtype
            )
        )
    if not out.size or not k.shape[-2]:
        return out, lambda g: [None] * 4
    saved = [step.save(t) for t in (q, k, v, out, mask, statistics)]
    key_shapes, wanted = (k.shape, v.shape), sum(need << i for i, need in enumerate(step.needs))
    queries, row = q.shape[-2], math.prod(out.shape[:-2]) * k.shape[-2]
    in_parts = step.needs[3] and queries * row > max(MOST_SCORES, mask.size)

    def backward(g: Tensor, live: Tensor | None) -> list[Any]:
        q, k, v, out, mask, statistics = (each() for each in saved)
        if live is not None:  # Dead queries become zeros, and get weights that are finite.
            alive = live.any(-1, keepdims=True)
            q = where(alive, q, 0)
            out, statistics = apply(_FORWARD, (q, k, v, mask), (causal, scale))
            out = where(alive, out, 0)
        operands = [q, k, v, out, g, mask, statistics]
        bits = wanted & ~_OF_SCORES if in_parts else wanted
        of_q, of_k, of_v, of_mask = apply(_BACKWARD, tuple(operands), (causal, scale, bits))
        if in_parts:
            of_mask = _of_shared_mask(operands, causal, scale, max(MOST_SCORES // row, 1))
        elif of_mask is not None and live is not None:
            of_mask = where(alive, of_mask, 0)
        return [of_q, *map(_by_key_heads, (of_k, of_v), key_shapes), of_mask]

    def reach(live: Tensor) -> list[Any]:
        rows = live.sum(-1, keepdims=True)
        heads = rows.sum(-2, keepdims=True)
        return [rows, *(_by_key_heads(heads, shape) for shape in key_shapes), None]

    step.guard(reach, NOT_FINITE, wants_live=True)
    return out, backward


refuse("attention_backward", "attention has no second derivative")
