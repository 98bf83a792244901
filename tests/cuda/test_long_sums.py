"""float32 sums of many equal terms, whose rounding errors would all add up in one chain."""

import numpy as np
import pytest
from conv_support import of_weight
from support import assert_matches, precise, tensor

import tensorn as tn

TENTH = float(np.float32(0.1))
RUN_ERROR = 1.5e-4  # Of a run of 8,192 tenths, and of joining such runs.


def repeated(value, shape, dtype="float32"):
    return tn.broadcast_to(tn.asarray(value, dtype, device="cuda"), shape)


def weight_gradient(x, g, shape, **options):
    weight = tn.zeros(shape, x.dtype, device="cuda")
    return tn.vjp(lambda w: tn.conv2d(x, w, **options), weight)[1](g)[0]


def test_a_weight_gradient_of_one_large_image():
    x, g = (repeated(value, (1, 32, 256, 320)) for value in (0.1, 1))
    want = np.full((32, 32, 1, 1), 256 * 320 * TENTH)
    assert_matches(weight_gradient(x, g, want.shape), want, "float32", rtol=RUN_ERROR)


def test_a_gradient_of_few_weights():
    x, g = (repeated(value, (1, 1, 2048, 2048)) for value in (0.1, 1))
    want = np.full((1, 1, 1, 1), 2048 * 2048 * TENTH)
    assert_matches(weight_gradient(x, g, want.shape), want, "float32", rtol=2e-7)


@pytest.mark.parametrize(("dtype", "images"), [("float32", 1), ("float32", 3), ("float16", 1)])
def test_parts_begin_within_a_row(rng, dtype, images):
    x, g = (rng.integers(-1, 2, (images, n, 97, 119)).astype(dtype) for n in (8, 16))
    want = of_weight(precise(x), precise(g), (16, 8, 3, 3), (1, 1), (1, 1), (1, 1))
    assert_matches(weight_gradient(tensor(x), tensor(g), want.shape, padding=1), want, dtype)


@pytest.mark.parametrize(("filters", "rtol"), [(1, 2e-7), (4, RUN_ERROR)])
def test_a_long_filter(filters, rtol):
    got = tn.conv1d(repeated(0.1, (1, 1, 70_001)), repeated(1, (filters, 1, 70_000)))
    assert_matches(got, np.full((1, filters, 2), 70_000 * TENTH), "float32", rtol=rtol)


@pytest.mark.parametrize("shape", [(1, 1, 1, 30_000), (1, 1, 30_000, 1)])
def test_resampling_by_many_taps(shape):
    x = repeated(0.1, shape)
    for options in ({"mode": "area"}, {"mode": "bilinear", "antialias": True}):
        got = tn.interpolate(x, (1, 1), **options)
        assert_matches(got, np.full((1, 1, 1, 1), TENTH), "float32", rtol=2e-7)
    (got,) = tn.vjp(lambda t: tn.interpolate(t, shape[2:]), repeated(1, (1, 1, 1, 1)))[1](x)
    assert_matches(got, np.full((1, 1, 1, 1), 30_000 * TENTH), "float32", rtol=2e-7)


def test_attention_over_long_sequences():
    few, many = repeated(1, (16, 4)), repeated(1, (8192, 4))
    tenths = repeated(0.1, many.shape)
    assert_matches(tn.attention(few, many, tenths), np.full((16, 4), TENTH), "float32", rtol=5e-6)
    (got,) = tn.vjp(lambda v: tn.attention(many, few, v), few)[1](tenths)
    assert_matches(got, np.full((16, 4), 512 * TENTH), "float32", rtol=5e-6)


@pytest.mark.parametrize("row", [[1e-26, 3e-26], [1e30, 1e30], [0, 0]])
def test_a_group_whose_squares_vanish(row):
    x = np.array([[row]], np.float32)
    want = (precise(x) - precise(x).mean()) / np.sqrt(precise(x).var() + 1e-5)
    assert_matches(tn.group_norm(tensor(x), 1), want, "float32", rtol=1e-6)
