"""Very long filters, windows and rows: rounding that does not pile up, and rows cut in pieces."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_matches, random_array, tensor

import tensorn as tn

TENTH = float(np.float32(0.1))


def tenths(*shape):
    return tn.full(shape, TENTH, "float32")


@pytest.mark.parametrize(
    ("x", "w", "groups"),
    [
        ((1, 1, 1, 2**17 + 9), (1, 1, 1, 2**17), 1),
        ((1, 2, 1, 2**16 + 99), (5, 2, 1, 2**16), 1),
        ((1, 1, 300, 310), (2, 1, 300, 300), 1),
        ((1, 16, 128, 130), (16, 1, 128, 128), 16),
        ((1, 2**13, 4, 4), (2, 2**13, 3, 3), 1),
    ],
)
def test_long_filters_keep_their_precision(x, w, groups):
    got = tn.conv2d(tn.ones(x, "float32"), tenths(*w), groups=groups)
    assert_matches(got, np.full(got.shape, TENTH * np.prod(w[1:])), "float32", rtol=2e-5)


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(1025, 1, 1), (2500, 1, 1), (5000, 2, 1), (2100, 1, 3)]
)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 7), (2, 3)])
def test_long_filters_with_a_bias_and_an_activation(taps, stride, dilation, inputs, outputs, rng):
    shapes = (2, inputs, 6700), (outputs, inputs, taps), (outputs,)
    x, w, b = (rng.integers(-3, 4, shape).astype("float32") for shape in shapes)
    padded = np.pad(x, ((0, 0), (0, 0), (10, 10)))
    windows = sliding_window_view(padded, (taps - 1) * dilation + 1, 2)[:, :, ::stride, ::dilation]
    want = np.maximum(np.einsum("ncit,kct->nki", windows, w) + b[:, None], 0)
    got = tn.conv1d(x, w, b, stride=stride, padding=10, dilation=dilation, activation="relu")
    assert_matches(got, want)


@pytest.mark.parametrize("shape", [(1, 1, 1, 300_000), (1, 3, 1, 50_000), (1, 1, 50_000, 9)])
@pytest.mark.parametrize("options", [{"mode": "area"}, {"mode": "bilinear", "antialias": True}])
def test_shrinking_to_a_point_keeps_a_constant(shape, options):
    got = tn.interpolate(tenths(*shape), (1, 1), **options)
    assert_matches(got, np.full(got.shape, TENTH), "float32", rtol=4e-6)


@pytest.mark.parametrize("width", [1, 3, 5, 70, 300])
def test_long_areas_are_means(width, rng):
    x = rng.random((1, 2, 3 * 1000, width), "float32")
    want = x.reshape(1, 2, 3, 1000, width).mean(3, dtype=float)
    assert_matches(tn.interpolate(x, (3, width), mode="area"), want, "float32", rtol=2e-6)


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: tn.interpolate(x, (1, 2**16)),
        lambda x: tn.interpolate(x, (2**16, 1), mode="bilinear"),
        lambda x: tn.adaptive_avg_pool2d(x, 256),
    ],
)
def test_the_gradient_of_a_point_that_many_results_share(spread):
    got = tn.grad(lambda x: (spread(x) * TENTH).sum())(tenths(1, 1, 1, 1))
    assert_matches(got, np.full(got.shape, TENTH * 2**16), "float32", rtol=4e-6)


def test_the_gradient_of_a_cell_that_many_windows_share():
    x = tn.zeros((1, 1, 7999), "float32")
    x[..., 3999] = 1
    for pool, share in (tn.max_pool1d, 4000), (tn.avg_pool1d, 1):
        got = tn.grad(lambda x, pool=pool: (pool(x, 4000, 1) * TENTH).sum())(x)
        assert float(got[0, 0, 3999]) == pytest.approx(TENTH * share, rel=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("shape", "size"), [((2, 2**22), (2, 3)), ((2**21, 4), (3, 4))])
def test_a_few_samples_of_a_long_axis(shape, size, dtype, rng):
    x = rng.integers(0, 256, shape, "uint8").astype(dtype)
    rows, cols = (np.arange(new) * old // new for old, new in zip(shape, size, strict=True))
    assert_matches(tn.interpolate(x[None, None], size)[0, 0], x[np.ix_(rows, cols)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [
        ((1, 16), (1, 16), (0, 0)),
        ((1, 5), (1, 1), (0, 2)),
        ((2, 7), (1, 3), (1, 3)),
        ((1, 2), (2, 200), (0, 1)),
    ],
)
def test_pooling_of_long_rows(kernel, stride, padding, dtype, rng):
    x = random_array(rng, (1, 2, 2, 40_001), dtype)
    sides = ((0, 0), (0, 0), *((each, each) for each in padding))

    def windows(values, fill):
        padded = np.pad(values.astype(float), sides, constant_values=fill)
        found = sliding_window_view(padded, kernel, (2, 3))[:, :, :: stride[0], :: stride[1]]
        return found.reshape(*found.shape[:4], -1)

    cells = windows(x, -np.inf)
    places = windows(np.broadcast_to(np.arange(x[0, 0].size).reshape(2, -1), x.shape), -1)
    maxima, indices = tn.max_pool2d(tensor(x), kernel, stride, padding, return_indices=True)
    assert_matches(maxima, cells.max(-1), dtype)
    assert_matches(
        indices, np.take_along_axis(places, cells.argmax(-1)[..., None], -1)[..., 0], "int64"
    )
    x = rng.integers(-9, 9, x.shape).astype(dtype)
    means = tn.avg_pool2d(x, kernel, stride, padding, count_include_pad=False)
    assert_matches(means, np.nanmean(windows(x, np.nan), -1), dtype.replace("int8", "float64"))
