"""Attention with a kernel in place of the softmax, whose time is linear in the length."""

from typing import Any

import numpy as np

from tensorn._array.dtypes import complex64, complex128, float32, float64, tf32
from tensorn._core.dispatch import asarray
from tensorn._core.operands import among, result_type
from tensorn._core.primitives.gemm import matmul
from tensorn._core.primitives.map import divide, isfinite, maximum, where
from tensorn._core.primitives.rows import cumsum
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor

_CHUNK = 64
_LEAST_TOTAL = 1e-8


def linear_attention(phi: Any, psi: Any, v: Any, *, causal: bool = False) -> Tensor:
    """The rows of v, averaged with the weights phi @ psi.mT, which are never formed whole.

    phi and psi are (..., length, features), v is (..., length, width), and leading axes broadcast.
    Each row of weights is divided by its sum, or by 1e-8 if that is greater. With `causal`, a query
    sees no later key; the last query lines up with the last key.
    """
    phi, psi, v = among(phi, psi, v), among(psi, phi, v), among(v, phi, psi)
    batch = _check_shapes(phi.shape, psi.shape, v.shape)
    dtype = result_type(phi, psi, v)
    if dtype in (complex64, complex128):
        raise TypeError(f"linear_attention: not defined for {dtype}")
    if dtype is not tf32 and np.dtype(dtype).kind in "biu":
        dtype = float64
    wide = float64 if dtype == float64 else float32

    def product(a: Tensor, b: Tensor) -> Tensor:
        return matmul(a, b, dtype=wide)

    def summarize(keys: slice) -> tuple[Tensor, Tensor]:
        features = psi[..., keys, :].mT
        return product(features, v[..., keys, :]), features.sum(axis=-1, keepdims=True, dtype=wide)

    queries, keys = phi.shape[-2], psi.shape[-2]
    out = zeros((*batch, queries, v.shape[-1]), dtype=dtype, device=phi.device)
    lead = keys - queries
    values, totals = summarize(slice(max(lead, 0) if causal else keys))
    if not causal:
        total = maximum(product(phi, totals), _LEAST_TOTAL)
        return divide(product(phi, values), total, out=out)

    # Within a chunk the weights are formed and masked; earlier keys act through their summary.
    visible = asarray(np.tri(_CHUNK, dtype=bool), device=phi.device)
    # A weight of 0 does not hide a value that is not finite, so the CPU then goes key by key. A GPU
    # would have to wait to be asked: it takes such values out, and adds them from their key on.
    on_cpu = v.device.type == "cpu"
    chunk = 1 if on_cpu and not isfinite(v.sum(dtype=wide)) else _CHUNK
    finite = v if on_cpu else where(isfinite(v), v, 0)
    for start in range(max(-lead, 0), queries, chunk):
        size = min(queries - start, chunk)
        rows, seen = slice(start, start + size), slice(start + lead, start + lead + size)
        features = phi[..., rows, :]
        weights = where(visible[:size, :size], product(features, psi[..., seen, :].mT), 0)
        total = product(features, totals) + weights.sum(axis=-1, keepdims=True)
        mixed = product(features, values).add_(product(weights, finite[..., seen, :]))
        if not on_cpu:
            mixed += cumsum(v[..., seen, :] - finite[..., seen, :], -2)
        divide(mixed, maximum(total, _LEAST_TOTAL), out=out[..., rows, :])
        more_values, more_totals = summarize(seen)
        values.add_(more_values)
        totals.add_(more_totals)
    return out


def _check_shapes(
    phi: tuple[int, ...], psi: tuple[int, ...], v: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the shape that the leading axes broadcast to."""
    if min(len(phi), len(psi), len(v)) < 2:
        problem = f"phi, psi and v must be (..., length, width), not {phi}, {psi} and {v}"
    elif phi[-1] != psi[-1]:
        problem = f"phi {phi} has {phi[-1]} features but psi {psi} has {psi[-1]}"
    elif psi[-2] != v[-2]:
        problem = f"psi {psi} has length {psi[-2]} but v {v} has length {v[-2]}"
    else:
        try:
            return np.broadcast_shapes(phi[:-2], psi[:-2], v[:-2])
        except ValueError:
            problem = f"the batch axes of phi {phi}, psi {psi} and v {v} do not broadcast"
    raise ValueError(f"linear_attention: {problem}")
