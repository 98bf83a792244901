"""NumPy's functions at the sizes where the CPU gives them kernels of their own."""

from functools import partial

import numpy as np
import pytest
from gradient_support import check_gradient
from support import DEVICE, assert_matches, described, host, pick, tensor

import tensorn as tn
from tensorn._core.dispatch import Tracer, apply, trace

DTYPES = ["float64", "float32", "float16", "int64", "int32", "uint16", "int8", "uint64", "bool"]


def values(rng, shape, dtype):
    """With many repeats or few, and sometimes special values."""
    x = (rng.standard_normal(shape) * pick(rng, [3, 1000])).round(pick(rng, [0, 9]))
    if "float" in dtype:
        x.flat[rng.integers(0, x.size, pick(rng, [0, 4]))] = pick(rng, [np.nan, np.inf, -0.0])
        return x.astype(dtype)
    return x > 0 if dtype == "bool" else x.astype(np.int64).astype(dtype)


def assert_parted(got, x, kth):
    """With AVX-512, NumPy's default sort can misplace float16."""
    want = np.sort(x, stable=True)
    np.testing.assert_array_equal(got[..., kth], want[..., kth])
    np.testing.assert_array_equal(np.sort(got[..., :kth], stable=True), want[..., :kth])
    np.testing.assert_array_equal(np.sort(got[..., kth:], stable=True), want[..., kth:])


@pytest.mark.parametrize("dtype", DTYPES)
def test_partitions(rng, dtype, restore_threads):
    for shape in [(5, 300), (2, 4099), (70_001,)]:
        x, n = values(rng, shape, dtype), shape[-1]
        kth = pick(rng, [0, -1, int(rng.integers(n)), int(rng.integers(n))])
        with described(x, kth):
            tn.set_num_threads(1)
            parted = tn.partition(x.T, kth, 0).numpy().T
            assert_parted(parted, x, kth)
            tn.set_num_threads(3)
            order = tn.argpartition(x, kth).numpy()
            assert (np.sort(order) == np.arange(n)).all()
            assert np.take_along_axis(x, order, -1).tobytes() == parted.tobytes()


@pytest.mark.once
def test_a_partition_whose_sample_misleads():
    """One element of each 16 is sampled, at a place that this repeats."""
    n, mask = 8192, (1 << 64) - 1
    mixed = [i * 0x9E3779B97F4A7C15 & mask for i in range(n // 16)]
    x = np.arange(float(n))
    x[[16 * i + (k ^ k >> 29) % 16 for i, k in enumerate(mixed)]] -= 2 * n
    assert_parted(tn.partition(x, n // 2).numpy(), x, n // 2)


@pytest.mark.once
@pytest.mark.parametrize("name", ["add", "maximum", "minimum"])
def test_methods_of_ufuncs(rng, name):
    ours, theirs = getattr(tn, name), getattr(np, name)
    for dtype in DTYPES:
        x = values(rng, (3, 1500), dtype)
        x = abs(x) / 64 if "float" in dtype else x  # Sums that neither cancel nor overflow.
        tolerance = {"rtol": 40 * np.finfo(dtype).eps if "float" in dtype else 0}
        with described(x):
            for axis, starts in [(1, [0, 3, 3, 1400, 20, 50, 700]), (0, [1, 0])]:
                got, want = ours.reduceat(x, starts, axis), theirs.reduceat(x, starts, axis)
                np.testing.assert_allclose(got.numpy(), want, **tolerance, strict=True)
            if name != "add":
                for each, axis in (x, 1), (x.T.copy(), 0):
                    got, want = ours.accumulate(each, axis), theirs.accumulate(each, axis)
                    np.testing.assert_array_equal(got.numpy(), want, strict=True)
            places, want = rng.integers(-700, 700, 1500), x[0, :700].copy()
            got = tn.array(want)
            ours.at(got, tn.asarray(places), x[1])
            with np.errstate(all="ignore"):
                theirs.at(want, places, x[1])
            np.testing.assert_allclose(got.numpy(), want, **tolerance)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_sums_of_complex_runs(rng, dtype):
    x = (rng.integers(-99, 99, (3, 50)) + 1j * rng.integers(-99, 99, (3, 50))).astype(dtype)
    x[1, 4] = complex(1, np.inf)
    for axis, starts in [(1, [0, 3, 3, 40, 20]), (0, [1, 0]), (-1, np.zeros(0, int))]:
        got, want = tn.add.reduceat(x, starts, axis), np.add.reduceat(x, starts, axis)
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.once
@pytest.mark.any_device
@pytest.mark.parametrize("edge_order", [1, 2])
@pytest.mark.parametrize("spacing", [0.5, [0, 2, 4, 6, 8, 10], [0, 1, 3, 7, 8, 13]], ids=str)
def test_finite_differences_beside_an_infinity(rng, spacing, edge_order):
    x = rng.standard_normal((12, 6))
    x[range(12), [*range(6)] * 2] = [np.inf] * 6 + [-np.inf] * 6
    want = np.gradient(x, spacing, axis=1, edge_order=edge_order)
    got = tn.gradient(tensor(x), spacing, axis=1, edge_order=edge_order)
    assert_matches(got, want, rtol=1e-9)


@pytest.mark.once
@pytest.mark.parametrize("size", [5, 2048, 70_001])
@pytest.mark.parametrize(
    ("name", "dtype"), [("add", "int64"), ("add", "float64"), ("maximum", "float32")]
)
def test_threads_share_many_places(rng, restore_threads, size, name, dtype):
    places = rng.integers(-size, size, 400_003)
    start, values = ((rng.standard_normal(n) * 1e9).astype(dtype) for n in (size, places.size))
    for threads, x in [(1, values), (2, values[0]), (3, values), (7, values)]:
        tn.set_num_threads(threads)
        got, want = tn.array(start), start.copy()
        getattr(tn, name).at(got, places, x)
        getattr(np, name).at(want, places, x)
        np.testing.assert_array_equal(got.numpy(), want)
    places[[150_000, 390_000]] = -size - 1, size
    with pytest.raises(IndexError, match=f"index {-size - 1} is out of bounds"):
        getattr(tn, name).at(got, places, values)
    np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.once
def test_an_index_out_of_bounds_writes_nothing():
    t = tn.zeros(4)
    for place in (4, -5):
        with pytest.raises(IndexError, match=f"index {place} is out of bounds"):
            tn.maximum.at(t, tn.asarray([1, place]), 1.0)
        with pytest.raises(IndexError, match="out of bounds"):
            tn.add.reduceat(t, [0, place])
    assert not t.any()


@pytest.mark.once
@pytest.mark.any_device
@pytest.mark.parametrize(("taps", "mode"), [(1, "full"), (3, "same"), (4, "valid"), (12, "full")])
def test_short_filters_on_long_signals(rng, taps, mode):
    x, k = rng.integers(-9, 9, 33_000).astype(float), rng.integers(-9, 9, taps).astype(float)
    for name in ("convolve", "correlate"):
        got = getattr(tn, name)(tensor(x), tensor(k), mode)
        np.testing.assert_array_equal(host(got), getattr(np, name)(x, k, mode))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_filters_of_any_length_in_every_mode(rng, dtype):
    for _ in range(60):
        taps, length = (
            pick(rng, [1, 2, 3, 8, 17, 64, 65, 256, 257]),
            pick(rng, [1, 7, 16, 130, 300, 60_001]),
        )
        x, k = (rng.integers(-9, 9, 2 * n).astype(dtype)[::2] for n in (length, taps))
        pick(rng, [x, k, x.copy()])[-1] = pick(rng, [np.inf, np.nan, 3])
        name, mode = pick(rng, ["convolve", "correlate"]), pick(rng, ["full", "same", "valid"])
        with described(x, k, name, mode):
            got = getattr(tn, name)(x, k, mode).numpy()
            np.testing.assert_array_equal(got, getattr(np, name)(x, k, mode), strict=True)


@pytest.mark.parametrize("count", [1, 9, 40_001, 2_100_003])
def test_long_ranges(count):
    for start, step in [(0, 1), (5, -3), (2**40, 7), (0.5, 0.25), (-3, 0.125), (0.0, -2)]:
        for dtype in (None, "float64"):
            given = start, start + count * step, step, dtype
            np.testing.assert_array_equal(tn.arange(*given).numpy(), np.arange(*given), strict=True)


@pytest.mark.once
@pytest.mark.any_device
def test_counts_and_interpolation_in_long_tables(rng):
    places, knots = rng.integers(0, 100_000, 5000), np.sort(rng.standard_normal(100_000))
    np.testing.assert_array_equal(host(tn.bincount(tensor(places))), np.bincount(places))
    at, levels = np.r_[knots[places[:9]], rng.standard_normal(50) * 4], np.sin(knots)
    got = tn.interp(tensor(at), tensor(knots), tensor(levels))
    np.testing.assert_allclose(host(got), np.interp(at, knots, levels), rtol=1e-14)


@pytest.mark.once
def test_a_long_filter_with_a_nan_is_taken_in_parts(rng):
    x, k = rng.standard_normal(900), rng.standard_normal(500)
    k[200] = np.nan
    np.testing.assert_allclose(tn.convolve(x, k).numpy(), np.convolve(x, k), atol=1e-12)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_wider_values_at_few_places_take_few_steps(rng, dtype):
    places, x = rng.integers(0, 2, 4000), rng.integers(0, 99, 4000).astype(dtype[:-2] + "64")
    got, want, steps = tn.zeros(2, dtype), np.zeros(2, dtype), []

    class Counter(Tracer):
        def process(self, primitive, operands, parameters, out):
            steps.append(primitive)
            return apply(primitive, operands, parameters, out)

    trace(Counter(), tn.add.at, got, places, x)
    np.add.at(want, places, x)
    assert got.tolist() == want.tolist() and len(steps) < 1000


def greatest_at(x):
    totals = tn.zeros(3, x.dtype)
    tn.maximum.at(totals, tn.arange(x.size) % 3, x)
    return totals


@pytest.mark.once
@pytest.mark.parametrize("wrap", [lambda f: f, tn.checkpoint, tn.fuse])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: tn.partition(x, 100)[100],
        lambda x: tn.convolve(tn.tile(x, 110), x[:3]),
        lambda x: tn.add.reduceat(x, [0, 7, 200]) + greatest_at(x),
        lambda x: tn.bincount(tn.arange(300) // 2, tn.minimum.accumulate(x)),
    ],
)
def test_gradients(rng, f, wrap):
    check_gradient(wrap(f), rng.permutation(300) / 100, rng=rng)


@pytest.mark.once
@pytest.mark.any_device
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_gradients_of_filters(rng, mode):
    for sizes, unit in [
        ((9, 4), 0),
        ((3, 8), 1j),
        ((5, 5), 0),
        ((1, 1), 0),
        ((150, 70), 0),
        ((75, 70), 0),
    ]:
        x, k = (rng.standard_normal((n, 2)) @ [1, unit] for n in sizes)
        for f in tn.convolve, tn.correlate:
            with described(sizes, f):
                check_gradient(partial(f, mode=mode), x, k, rng=rng, order=2)


@pytest.mark.once
def test_a_long_filters_gradient_holds_no_windows(rng):
    x, k, g = (rng.integers(-9, 9, n).astype(float) for n in (20_000, 3000, 17_001))
    pool, operands = tn.default_pool(), (tn.asarray(x), tn.asarray(k))
    pool.purge()
    got = tn.grad(lambda x, k: tn.correlate(x, k) @ tn.asarray(g), (0, 1))(*operands)
    np.testing.assert_array_equal(got[0], np.convolve(g, k))
    np.testing.assert_array_equal(got[1], np.correlate(x, g))
    assert pool.stats().cached < g.size * k.nbytes // 8


@pytest.mark.once
@pytest.mark.any_device
def test_a_gap_that_is_masked_out_spoils_no_filters_gradient():
    def loss(x, k):
        y = tn.correlate(x, k)
        return tn.where(tn.isnan(y), 0, y * y).sum()

    x, k = tensor(np.array([1, 2, 3, np.nan, 4, 5])), tensor(np.array([1.0, -2]))
    of_x, of_k = tn.grad(loss, (0, 1))(x, k)
    assert of_x.tolist() == [-6, 4, 16, 0, -12, 24]
    assert of_k.tolist() == [-6 - 16 - 48, -12 - 24 - 60]

    def at_the_edge(x, k):
        return tn.where(tn.isfinite(y := tn.convolve(x, k)), y, 0).sum()

    of_x, of_k = tn.grad(at_the_edge, (0, 1))(x[1:3], tensor(np.array([5, np.inf])))
    assert (of_x.tolist(), of_k.tolist()) == ([5, 0], [2, 0])


@pytest.mark.once
@pytest.mark.any_device
def test_a_scalar_goes_to_the_other_operands_device():
    t, half = tn.ones(3, tn.float32, device=DEVICE), tn.float32(0.5)
    for got in (half * t, t - half, tn.fmin(half, t), tn.fuse(tn.multiply)(t, half)):
        assert (got.device, got.dtype, got.tolist()) == (t.device, t.dtype, [0.5] * 3)
    t *= half
    assert t.tolist() == [0.5] * 3
    assert tn.grad(lambda x: (x.sum() * t).sum())(tn.ones(2, tn.float32)).tolist() == [1.5] * 2


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_the_newest_names_agree_with_sorting(rng, dtype):
    """NumPy has them only from 2.6 on."""
    x = (rng.permutation(600) % 256).reshape(2, 300).astype(dtype)
    falling = np.sort(x)[:, ::-1]
    values, indices = tn.top_k(x, 7)
    np.testing.assert_array_equal(values, falling[:, :7])
    np.testing.assert_array_equal(np.take_along_axis(x, np.asarray(indices), 1), values)
    np.testing.assert_array_equal(tn.partition(x, 9, descending=True)[:, 9], falling[:, 9])
    np.testing.assert_array_equal(tn.minmax(x, 1), (x.min(1), x.max(1)))
    assert tn.top_k([np.nan, 1.0, 2.0], 2)[0].tolist() == [2, 1]


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.6.0", reason="NumPy lacks it")
@pytest.mark.parametrize("values", [[1, np.nan, 2, 1], [1, 3, 2, 1]])
def test_numpy_s_descending_sorts_keep_nan_last(values):
    for f in (np.sort, np.argsort):
        options = {"descending": True, "stable": True}
        np.testing.assert_array_equal(f(tn.array(values), **options), f(values, **options))
