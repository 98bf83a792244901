"""interpolate, against NumPy's and SciPy's interpolation. tests/peers has every mode."""

import numpy as np
import pytest
from gradient_support import check_gradient
from scipy.ndimage import zoom
from support import (
    COMPLEX,
    DEVICE,
    DTYPES,
    FLOATS,
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    random_array,
    random_values,
    tensor,
)

import tensorn as tn

pytestmark = pytest.mark.any_device
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def random_case(rng):
    """A shape, and new lengths for its axes after the second."""
    count = rng.integers(1, 4)
    lengths = (1, 2, 3, 7, 16, 33, 70, 300)[: (8, 7, 4)[count - 1] if DEVICE == "cpu" else 4]
    old, new = ([pick(rng, lengths) for _ in range(count)] for _ in "on")
    return (pick(rng, (1, 2)), pick(rng, (1, 3, 5, 9, 17)), *old), new


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def linear(x, size, aligned):
    x = x.astype(np.float64)
    for axis, new in enumerate(size, 2):
        factors = [new / old if i == axis else 1 for i, old in enumerate(x.shape)]
        x = zoom(x, factors, order=1, mode="nearest", grid_mode=not aligned)
    return x


@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_modes(dtype, rng):
    for _ in few(range(10), 4):
        (shape, size), aligned = random_case(rng), bool(rng.integers(2))
        x = random_array(rng, shape, dtype)
        x = channels_last(x) if rng.random() < 0.4 else x
        with described(x, size, aligned):
            got = tn.interpolate(tensor(x, dtype), size, None, LINEAR[x.ndim], aligned)
            slack = 1e-12 if dtype == "float64" else 1e-5 + epsilon(dtype) / 32
            assert_matches(got, linear(x, size, aligned), dtype, epsilon(dtype), slack)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("size", [(9, 11), (39, 2), (2, 21)])
def test_shrinking_a_lot_reads_only_the_nearest_four(rng, size, aligned):
    x = random_values(rng, (2, 3, 40, 151), "float32")
    got = tn.interpolate(tensor(x), size, None, "bilinear", aligned)
    assert_matches(got, linear(x, size, aligned), "float32", 2e-7, 1e-5)
    last = tn.interpolate(tensor(channels_last(x)), size, None, "bilinear", aligned)
    assert_matches(got, host(last))


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each not in COMPLEX])
def test_nearest_copies_any_value(dtype, rng):
    cases = [((2, 3, 9), (3,)), ((1, 2, 6, 20), (0.5, 2)), ((2, 1, 4, 132), (0.5, 0.25))]
    cases += [((1, 1, 2, 4, 3), (2, 2, 2)), ((2, 130, 3, 4), (2, 0.5)), ((1, 130, 2, 3), (1, 3))]
    for shape, factors in cases:
        want = x = random_array(rng, shape, dtype, extremes=True)
        x = channels_last(x) if shape[1] > 100 else x
        for axis, factor in enumerate(factors, 2):
            want = want.take((np.arange(shape[axis] * factor) // factor).astype(int), axis)
        assert_matches(tn.interpolate(tensor(x, dtype), scale_factor=factors), want, dtype)


@pytest.mark.skipif(DEVICE != "cpu", reason="the CPU's bands and threads")
@pytest.mark.parametrize(
    ("shape", "size"),
    [((1, 3, 150, 301), (333, 170)), ((2, 9, 141, 50), (60, 111)), ((1, 1, 40_000), (61_001,))],
)
def test_large_results_do_not_depend_on_threads_or_layout(shape, size, rng):
    x, mode, threads = (
        random_values(rng, shape, "float32"),
        LINEAR[len(shape)],
        tn.get_num_threads(),
    )
    try:
        tn.set_num_threads(1)
        alone = tn.interpolate(x, size, mode=mode)
        tn.set_num_threads(3)
        assert_matches(tn.interpolate(x, size, mode=mode), host(alone))
        assert_matches(tn.interpolate(channels_last(x), size, mode=mode), host(alone))
    finally:
        tn.set_num_threads(threads)
    assert_matches(alone, linear(x, size, False), "float32", atol=1e-5)

    g = random_values(rng, alone.shape, "float32")  # The gradient is the transposed map.
    (back,) = tn.vjp(lambda x: tn.interpolate(x, size, mode=mode), x)[1](g)
    terms = host(alone).astype(float) * g
    assert abs((host(back).astype(float) * x).sum() - terms.sum()) < 1e-6 * np.linalg.norm(terms)


@pytest.mark.once
def test_channels_stay_last_and_nan_stays_near():
    x = channels_last(np.ones((1, 3, 8, 40), np.float32))
    x[0, 1, 4, 20] = np.nan
    y = tn.interpolate(tensor(x), scale_factor=2, mode="bilinear")
    assert y.transpose(0, 2, 3, 1).is_contiguous
    want = np.ones(y.shape, np.float32)
    want[0, 1, 7:11, 39:43] = np.nan
    assert_matches(y, want)
    assert tn.interpolate(tensor(x[:0]), 5).shape == (0, 3, 5, 5)


@pytest.mark.once
@pytest.mark.skipif(DEVICE != "cpu", reason="it adds nothing on a GPU but kernels to compile")
def test_integers_are_rounded_and_clamped():
    x = np.array([[[[0, 0, 255, 255]]]], np.uint8)
    exact = host(tn.interpolate(x.astype(float), (1, 9), mode="bicubic"))
    assert exact.min() < -1 and exact.max() > 256
    assert_matches(tn.interpolate(x, (1, 9), mode="bicubic"), exact.round().clip(0, 255), "uint8")


@pytest.mark.once
@pytest.mark.parametrize(
    ("shape", "size", "mode", "antialias"),
    (
        [
            ((2, 2, 9), 4, "nearest", False),
            ((1, 2, 5, 7), (8, 3), "bicubic", False),
            ((1, 2, 9, 4), (4, 6), "lanczos", True),
            ((1, 1, 3, 4, 5), (5, 2, 5), "trilinear", False),
            ((1, 1, 5, 4, 3), (2, 7, 2), "area", False),
        ]
    ),
)
def test_gradients(shape, size, mode, antialias, rng):
    def f(x):
        return tn.interpolate(x, size, mode=mode, antialias=antialias) ** 2

    check_gradient(f, rng.standard_normal(shape), rng=rng, order=2 if DEVICE == "cpu" else 1)


@pytest.mark.once
@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {"size": 2}, r"needs x of \(batch, channels, length\).*not \(4, 4\)"),
        ((1, 4, 4), {"size": 2, "mode": "bilinear"}, r"height, width\), not \(1, 4, 4\)"),
        ((1, 1, 4), {}, "either size or scale_factor"),
        ((1, 1, 4), {"size": 2, "scale_factor": 2}, "either size or scale_factor"),
        ((1, 1, 4), {"size": (2, 2)}, r"x \(1, 1, 4\) has 1 axes to resize, got \(2, 2\)"),
        ((1, 1, 4), {"scale_factor": 0.1}, r"x \(1, 1, 4\) to 0 samples"),
        ((1, 1, 0), {"size": 2}, r"x \(1, 1, 0\) to 2 samples"),
        ((1, 1, 4), {"size": 2**61}, "cannot be given that size"),
        ((1, 1, 4), {"size": 2.0}, "size must be an integer"),
        ((1, 1, 4), {"scale_factor": np.nan}, "positive and finite"),
        ((1, 1, 4), {"scale_factor": "2"}, "must be a number"),
        ((1, 1, 4), {"size": 2, "mode": "cubic"}, "mode must be one of"),
        ((1, 1, 4), {"size": 2, "align_corners": True}, "takes no align_corners"),
        ((1, 1, 4), {"size": 2, "antialias": True}, "needs antialias=False"),
        ((1, 1, 4), {"size": 2, "recompute_scale_factor": True}, "needs scale_factor"),
    ],
)
def test_errors(shape, options, message):
    with pytest.raises((ValueError, TypeError), match=f"^interpolate: .*{message}"):
        tn.interpolate(tn.empty(shape, device=DEVICE), **options)
