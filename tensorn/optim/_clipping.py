"""Limiting the size of gradients."""

from typing import Any

from tensorn._array.dtypes import float32
from tensorn._core.dispatch import asarray, stack
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.map import multiply, where
from tensorn._core.primitives.reduce import norm
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor
from tensorn._transforms.nests import leaves, path_text, paths, rebuilt


def _scaled(g: Tensor, factor: Tensor) -> Tensor:
    """The product is taken in float32 or wider, where even a tiny factor keeps its bits."""
    wide = result_type(g.real.dtype, float32)
    return multiply(g, factor.to(g.device, wide)).astype(g.dtype, copy=False)


def clip_by_global_norm(grads: Any, limit: float) -> tuple[Any, Tensor]:
    """New gradients, scaled so that their joint norm is `limit` at most; and the norm before.

    The norm is float32 or wider. It does not wait for a GPU. If a gradient is not finite, the norm
    is not either, and the results hold NaN: test the norm to skip such a step.
    """
    if not limit > 0:
        raise ValueError(f"clip_by_global_norm: the limit must be above 0, not {limit}")
    tensors = [asarray(g) for g in leaves(grads)]
    if not tensors:
        return grads, zeros((), float32)
    for k, g in enumerate(tensors):
        if kind_of(g.dtype) not in "fc":
            place = path_text("grads", list(paths(grads))[k])
            raise TypeError(f"clip_by_global_norm: {place} is {g.dtype}, which is no float")
    device = tensors[0].device
    widened = (g.astype(result_type(g.dtype, float32), copy=False) for g in tensors)
    total = norm(stack([norm(g).to(device) for g in widened]))
    if device.type == "cpu" and total.item() <= limit:
        return rebuilt(grads, [g.clone() for g in tensors]), total
    factor = where(total <= limit, 1, limit / total)
    return rebuilt(grads, [_scaled(g, factor) for g in tensors]), total
