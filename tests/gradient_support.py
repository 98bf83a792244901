"""Checks a gradient against finite differences of the function itself."""

import numpy as np
from support import described, host, random_layout, tensor

import tensorn as tn


def floats_in(result):
    if isinstance(result, tuple | list):
        return [t for part in result for t in floats_in(part)]
    return [result] if isinstance(result, tn.Tensor) and result.dtype.kind in "fcV" else []


def noise(rng, like):
    values = rng.standard_normal((*like.shape, 2))
    return np.asarray(values @ [1, 1j] if like.dtype.kind == "c" else values[..., 0])


def weighted(f, rng):
    """`f` as a function that gives one number: a fixed random mixture of its results."""
    weights = []

    def loss(*args):
        results = floats_in(f(*args))
        weights.extend(tn.asarray(noise(rng, t), device=t.device) for t in results[len(weights) :])
        return sum((t * w).real.sum() for t, w in zip(results, weights, strict=True))

    return loss


def check_gradient(f, *arrays, rng, order=1, step=1e-6, tolerance=2e-6):
    """Compares derivatives of `f` up to this order, at float64 or complex128 arrays.

    Each argument is differentiated alone, and all together, along random directions.
    """
    __tracebackhide__ = True
    loss, everything = weighted(f, rng), tuple(range(len(arrays)))

    def tensors(arrays):
        return [tensor(random_layout(rng, np.asarray(x))) for x in arrays]

    grads = tn.grad(loss, everything)(*tensors(arrays))
    for k, (x, g) in enumerate(zip(arrays, grads, strict=True)):
        with described(f"argument {k}", *arrays):
            assert (g.shape, g.dtype) == (x.shape, x.dtype)
            direction = noise(rng, x)
            ahead, behind = (
                loss(*tensors([*arrays[:k], x + shift * direction, *arrays[k + 1 :]])).item()
                for shift in (step, -step)
            )
            terms = host(g) * direction
            scale = 1 + np.abs(terms).sum() + 1e-3 * abs(ahead)
            slope = (ahead - behind) / (2 * step)
            assert abs(terms.real.sum() - slope) <= tolerance * scale, (terms.real.sum(), slope)
            if len(arrays) > 1:
                alone = tn.grad(loss, k)(*tensors(arrays))
                np.testing.assert_allclose(host(alone), host(g), rtol=1e-9, atol=1e-9)
    if order > 1:
        options = {"order": order - 1, "step": step, "tolerance": tolerance}
        check_gradient(tn.grad(loss, everything), *arrays, rng=rng, **options)
