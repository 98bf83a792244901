"""Random blocks of the types that are multiplied as bytes, and the error that rounding x allows."""

import numpy as np

import tensorn as tn
from tensorn._layers.quantized import TYPES, QuantizedTensor

# Where a block has its float16 factors.
FACTORS = {
    **dict.fromkeys(["q4_0", "q5_0", "q8_0", "iq4_nl"], (0,)),
    **dict.fromkeys(["q4_1", "q5_1", "q4_k", "q5_k"], (0, 2)),
    "q6_k": (208,),
}


def random_blocks(rng, qtype, n, k):
    """Any bits, but for factors of a moderate size."""
    _, elements, nbytes = TYPES[qtype]
    blocks = rng.integers(0, 256, (n, k // elements, nbytes), np.uint8)
    for at in FACTORS[qtype]:
        factors = rng.normal(0, 0.01, (n, k // elements, 1)).astype(np.float16)
        blocks[..., at : at + 2] = factors.view(np.uint8)
    return blocks.reshape(n, -1)


def weight_of(blocks, qtype):
    return QuantizedTensor(tn.asarray(blocks), qtype)


def product(x, w, **options):
    return np.asarray(tn.linear(tn.asarray(x), w, **options))


def uneven_rows(rng, m, k):
    """Neighbouring runs of 32 differ in size, so that a scale in the wrong place shows."""
    sizes = np.repeat(4 ** rng.uniform(-2, 2, (m, k // 32)), 32, axis=1)
    return (rng.normal(size=(m, k)) * sizes).astype(np.float32)


def exact_rows(rng, m, k):
    """Rows that rounding leaves alone: whole steps of a power of two, and 127 among each 16."""
    steps = rng.integers(-127, 128, (m, k // 16, 16))
    steps[..., rng.integers(16)] = rng.choice([-127, 127], (m, k // 16))
    sizes = np.repeat(2.0 ** rng.integers(-3, 3, (m, k // 32)), 32, axis=1)
    return (steps.reshape(m, k) * sizes).astype(np.float32)


def assert_within_bounds(rng, w, exact, m):
    """Checks products with `w`, whose elements are `exact`, for m rows of each kind."""
    exact, k = exact.astype(np.float64), exact.shape[1]
    x = uneven_rows(rng, m, k)
    largest = np.repeat(np.abs(x).reshape(m, -1, 32).max(-1), 32, axis=1)
    bound = largest / 254 @ np.abs(exact).T
    np.testing.assert_array_less(np.abs(product(x, w) - x @ exact.T), bound * 1.001)
    x = exact_rows(rng, m, k)
    bound = 1e-6 * np.abs(x) @ np.abs(exact).T
    np.testing.assert_array_less(np.abs(product(x, w) - x @ exact.T), bound)
