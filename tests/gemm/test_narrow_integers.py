"""Products of 8- and 16-bit integers are exact, by each of the CPU's instructions for them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from product_support import assert_sums
from support import assert_matches, described, pick, random_layout, random_values

import tensorn as tn

PAIRS = [("int8", "int8")] * 3 + [("uint8", "int8"), ("int8", "uint8"), ("int16", "int16")]


def draw(rng, shape, dtype):
    limits = np.iinfo(dtype)
    extremes = rng.choice([limits.min, limits.max], shape)
    values = pick(rng, [extremes, rng.integers(limits.min, limits.max + 1, shape)]).astype(dtype)
    return pick(rng, [values, np.asfortranarray(values), random_layout(rng, values)])


def exact(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(np.int32)


def check_products(rng):
    shapes = [(60, 1100, 40), (7, 70, 2100), (4, 4, 40_000), (1, 300, 130), (2, 300, 130)]
    shapes += [[pick(rng, [3, 4, 8, 9, 17, 31, 64, 70, 131]) for _ in "mnk"] for _ in range(40)]
    for m, n, k in shapes:
        first, second = pick(rng, PAIRS)
        a, b = draw(rng, (m, k), first), draw(rng, (k, n), second)
        with described(a, b):
            assert_matches(tn.matmul(a, b, dtype="int32"), exact(a, b))
            assert_matches(tn.matmul(a, b), exact(a, b).astype(np.result_type(a, b)))
    for few, many, k in [(1, 1, 32), (1, 67, 4099), (3, 2100, 128), (7, 30, 255), (16, 45, 577)]:
        a, b = (np.ascontiguousarray(draw(rng, (n, k + 2), "int8"))[:, 1:-1] for n in (few, many))
        with described(a, b):  # Both lie along the sum, and are read in place.
            assert_matches(tn.matmul(a, b.T, dtype="int32"), exact(a, b.T))
            assert_matches(tn.matmul(b, a.T, dtype="int32"), exact(b, a.T))
            assert_matches(tn.matmul(a, b.T), exact(a, b.T).astype("int8"))
    for x, y in [(127, 127), (-128, -128), (-128, 127)]:  # Pairs of these saturate in 16 bits.
        a, b = np.full((6, 64), x, np.int8), np.full((64, 64), y, np.int8)
        assert_matches(tn.matmul(a, b, dtype="int32"), np.full((6, 64), 64 * x * y, np.int32))


def test_products_are_exact(rng):
    check_products(rng)


@pytest.mark.once
def test_products_are_exact_without_byte_dot_products():
    code = "import numpy, test_narrow_integers as t; t.check_products(numpy.random.default_rng(0))"
    settings = {
        "TENSORN_BYTE_DOTS": "0",
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *sys.path]),
    }
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


@pytest.mark.parametrize("rows", [1, 3, 8, 30])
def test_int8_weights_with_float_activations(rng, rows):
    x, w = random_values(rng, (rows, 530), "float32"), draw(rng, (270, 530), "int8")
    for weight in (np.ascontiguousarray(w), np.asfortranarray(w)):
        assert_sums(tn.linear(x, weight), lambda x, w: x @ w.T, (x, weight), "float32")
