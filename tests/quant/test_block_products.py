"""The CPU's products with blocks, which round x to bytes."""

import numpy as np
import pytest
from block_product_support import (
    FACTORS,
    assert_within_bounds,
    product,
    random_blocks,
    uneven_rows,
    weight_of,
)
from raw_memory import before_a_hole

import tensorn as tn
from tensorn._layers.quantized import TYPES

each_type = pytest.mark.parametrize("qtype", FACTORS)
each_method = pytest.mark.parametrize("m", [1, 3, 11])  # Without a panel, and with one.


def q8_0_rows(scale, integers, n=19):
    block = np.float16(scale).tobytes() + np.full(32, integers, np.int8).tobytes()
    return weight_of(np.tile(np.frombuffer(block, np.uint8), (n, 1)), "q8_0")


@each_type
def test_the_error_is_that_of_rounding_x(qtype, rng):
    elements = TYPES[qtype].elements
    for m in (1, 2, 8, 9, 11, 12, 16, 50):
        n, k = rng.integers(1, 70), elements * rng.integers(1, 1600 // elements + 1)
        w = weight_of(before_a_hole(random_blocks(rng, qtype, n, k)), qtype)
        assert_within_bounds(rng, w, np.asarray(w.dequantize()), m)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(2, 2100, 32), (1, 300, 4096), (270, 150, 800), (1057, 17, 64)]
)
def test_shapes_that_are_done_in_pieces(m, n, k, rng):
    w = weight_of(random_blocks(rng, "q5_1", n, k), "q5_1")
    assert_within_bounds(rng, w, np.asarray(w.dequantize()), m)


@each_type
@each_method
def test_the_largest_integers_do_not_saturate(qtype, m):
    x = np.full((m, 256), 127, np.float32) * (-1) ** np.arange(m, dtype=np.float32)[:, None]
    for byte in (0x00, 0x7F, 0x80, 0xFF):
        blocks = np.full((17, 256 // TYPES[qtype].elements, TYPES[qtype].nbytes), byte, np.uint8)
        for at in FACTORS[qtype]:
            blocks[..., at : at + 2] = np.float16([0.5 if at != 2 else 0]).view(np.uint8)
        w = weight_of(blocks.reshape(17, -1), qtype)
        want = x.astype(np.float64) @ np.asarray(w.dequantize()).T
        np.testing.assert_allclose(product(x, w), want, rtol=1e-6)


@each_method
@pytest.mark.parametrize(
    ("scale", "integers", "value", "want", "tolerance"),
    [
        (0, 0, 1, 0, 0),
        (1, 127, 0, 0, 0),
        (1, 127, 1e7, 4.064e10, 1e-6),
        (1, 127, 1e-6, 4.064e-3, 1e-6),
        (1, 127, 127, 516128, 0),
        (1, -128, -127, 520192, 0),
        (2**-10, 1, 3e38, 3e38 / 32, 1e-6),
        (1, 127, 1e-35, 4.064e-32, 1e-6),
        (2**-24, 127, 127, 516128 * 2**-24, 0),
        (65504, 1, 127, 65504 * 4064, 0),
    ],
)
def test_extreme_sizes(m, scale, integers, value, want, tolerance):
    got = product(np.full((m, 32), value, np.float32), q8_0_rows(scale, integers))
    np.testing.assert_allclose(got, want, rtol=tolerance)


@each_method
def test_subnormal_rows_give_tiny_results(m):
    got = product(np.full((m, 32), 1e-42, np.float32), q8_0_rows(1, 127))
    assert (np.abs(got) < 1e-34).all()


@each_type
@each_method
def test_what_is_not_finite_reaches_its_own_row_alone(qtype, m, rng):
    w = weight_of(random_blocks(rng, qtype, 37, 1024), qtype)
    x, exact = uneven_rows(rng, m, 1024), np.asarray(w.dequantize())
    before = product(x, w)
    for value in (np.nan, np.inf, -np.inf):
        row, at, spoilt = rng.integers(m), rng.integers(1024), x.copy()
        spoilt[row, at] = value
        want = before.copy()
        with np.errstate(invalid="ignore"):
            want[row] = value * exact[:, at]
        np.testing.assert_array_equal(product(spoilt, w), want)


@each_type
@pytest.mark.usefixtures("restore_threads")
def test_bits_depend_on_neither_threads_nor_other_rows(qtype, rng):
    w, x = weight_of(random_blocks(rng, qtype, 333, 1024), qtype), uneven_rows(rng, 100, 1024)
    tn.set_num_threads(1)
    want = product(x, w)
    for threads in (2, 3, 7):
        tn.set_num_threads(threads)
        for m in (1, 8, 9, 100):
            np.testing.assert_array_equal(product(x[-m:], w), want[-m:])


@each_method
@pytest.mark.parametrize("n", [5, 53])
def test_bias_residual_and_activation(m, n, rng):
    w, x = weight_of(random_blocks(rng, "q4_0", n, 832), "q4_0"), uneven_rows(rng, m, 832)
    bias, residual = (rng.normal(size=shape).astype(np.float32) for shape in (n, (m, n)))
    want = product(x, w) + bias + residual
    out = tn.asarray(residual.copy())
    got = product(x, w, bias=bias, residual=out, activation="relu", out=out)
    np.testing.assert_array_equal(got, np.maximum(want, 0))
    got = product(x, w, bias=bias, residual=residual, activation="tanh", dtype="float16")
    np.testing.assert_allclose(got, np.tanh(want), rtol=1e-3, atol=1e-7)


@each_type
@each_method
def test_rows_that_are_apart_and_at_odd_addresses(qtype, m, rng):
    blocks, x = random_blocks(rng, qtype, 35, 256), uneven_rows(rng, 2 * m, 256)[::2]
    spread = np.zeros((35, blocks.shape[1] + 3), np.uint8)[:, 1:-2]
    spread[...] = blocks
    want = product(x.copy(), weight_of(blocks, qtype))
    np.testing.assert_array_equal(product(x, weight_of(spread, qtype)), want)
    np.testing.assert_array_equal(product(x, weight_of(spread[::-1], qtype)), want[:, ::-1])
