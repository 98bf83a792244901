"""NumPy's functions on inputs long enough to be taken in blocks or runs, and what they hold."""

import numpy as np
import pytest
from support import DEVICE, assert_matches, run_python, tensor

import tensorn as tn


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name in "_FOR_A_THREAD", "_FOR_A_GPU":
        monkeypatch.setattr(f"tensorn._array.blocks.{name}", 1 << 8)


def operands(rng, length=5001):
    f = rng.random(length, "float32")
    return {
        "u": rng.integers(0, 256, length, "uint8"),
        "i": rng.integers(-300, 300, length, "int32"),
        "f": f,
        "g": np.where(f < 0.01, np.nan, f[::-1]),
        "w": rng.integers(0, 9, length).astype(float),
    }


@pytest.mark.any_device
@pytest.mark.parametrize(
    "call",
    [
        "xp.histogram(u, 256, (0, 256))[0]",
        "xp.histogram(f, 20, weights=w)[0]",
        "xp.histogram(g, 7, (0.1, 0.9))[0]",
        "xp.histogram(i, [-5, 0, 7, 99], weights=i)[0]",
        "xp.histogram2d(f, u, (3, 5), weights=w)[0]",
        "xp.histogramdd(xp.stack([f, g, f * f], 1), 2, [(0, 1)] * 3)[0]",
        "xp.bincount(u)",
        "xp.bincount(u[::-2], w[::2], 300)",
        "xp.isin(u, u[:3])",
        "xp.isin(u[:9], u[9:600], invert=True)",
        "xp.isin(u, [1, -1, 257, 30])",
        "xp.isin(i.reshape(3, -1).T, u[:40])",
        "xp.isin(i, u[:9].astype('uint64'), invert=True)",
        "xp.isin(i * 10**6, i[:9] * 10**6)",
        "xp.isin(g, g[:99])",
        "xp.isin(g * 1j, f[:99] * 1j)",
    ],
)
def test_blocks(call, rng):
    arrays = operands(rng)
    got = eval(call, {"xp": tn} | {name: tensor(x) for name, x in arrays.items()})
    assert_matches(got, eval(call, {"xp": np} | arrays))


@pytest.mark.any_device
@pytest.mark.parametrize(
    "call",
    [
        "xp.nansum(g)",
        "xp.nansum(g, 1, 'float64', where=x > 0)",
        "xp.nanprod(g * (x > 5), 2)",
        "xp.nansum(g * 1j, (0, 2), keepdims=True)",
        "xp.nan_to_num(g / x)",
        "xp.nan_to_num((g / x).astype('float16').T, nan=7)",
        "xp.nan_to_num(g / x, nan=1, posinf=2, neginf=x[0])",
        "xp.nan_to_num((g / x).T, copy=False, neginf=0)",
        "xp.nan_to_num((g / x)[..., :2].copy().view('complex64'), posinf=3)",
        "xp.interp(x[0].T, xp.arange(-8.0, 8, device=x.device)[::2], x[1, :8, 1], left=5)",
        "xp.tril(x[..., 0].T, 3)",
        "xp.triu(x.T, -1)",
        "xp.trapezoid(x, dx=0.5, axis=0)",
        "xp.trapezoid(x, x[::-1], axis=1)",
        "xp.cross(x, x[::-1])",
        "xp.linalg.cross(x.astype('int8'), x[:1].astype('int8'))",
        "xp.roll(x, (5, -700, 0), (1, 0, 2))",
        "xp.roll(x.T, (1, 2), (-1, -1))",
        "xp.fft.ifftshift(x.T, (1, 2))",
        "xp.triu(x[..., 0], -7)",
    ],
)
def test_functions_that_make_one_pass(call, rng):
    x = rng.integers(-9, 9, (201, 200, 3)).astype("float32")
    arrays = {"x": x, "g": np.where(rng.random(x.shape) < 0.1, np.nan, x)}
    with np.errstate(all="ignore"):
        want = eval(call, {"xp": np} | arrays)
    assert_matches(eval(call, {"xp": tn} | {k: tensor(v) for k, v in arrays.items()}), want)


def test_the_gradient_of_a_long_roll(rng):
    x, w = rng.random((2, 300, 301))
    got = tn.grad(lambda x: (tn.roll(x, (7, -2), (0, 1)) * w).sum())(tensor(x))
    assert_matches(got, np.roll(w, (-7, 2), (0, 1)))


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("count", "limits"), [(1, (0, 1)), (7, (0.1, 0.8)), (49, (-1e-3, 3e9))])
def test_elements_at_and_beside_even_edges(count, limits, dtype):
    edges = np.histogram_bin_edges(np.empty(0, dtype), count, limits)
    near = [np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)]
    odd = np.array([np.nan, np.inf, -np.inf, np.finfo(dtype).max], dtype)
    x = np.resize(np.concatenate([*near, odd]), 4000)
    assert_matches(tn.histogram(tensor(x)[::-1], count, limits)[0], np.histogram(x, edges)[0])


@pytest.mark.any_device
@pytest.mark.parametrize(
    "edges",
    [
        np.arange(-5, 60, 3),
        np.arange(20) + 0.24 * (-1) ** np.arange(20) * (np.arange(20) % 19 > 0),
        np.arange(30, dtype="float32") ** 1.1,
        np.r_[0:9, 8, 10:20],
        np.r_[-np.inf, 0:9, np.inf],
        np.arange(9) * 4096 + 2**62,
        np.array([3.0, 3.0]),
    ],
)
def test_given_edges_that_are_more_or_less_even(rng, edges):
    step = 1 if edges.dtype.kind == "i" else edges.dtype.type(1e-6)
    x, y = rng.choice(np.concatenate([edges - step, edges, edges + step]), (2, 4000))
    given = tensor(np.repeat(edges, 2))[::2]
    assert_matches(tn.histogram(tensor(x), given)[0], np.histogram(x, edges)[0])
    got = tn.histogram2d(tensor(x), tensor(y), [given, given])[0]
    assert_matches(got, np.histogram2d(x, y, [edges, edges])[0])


def test_the_gradient_of_a_density_by_even_edges(rng):
    x, edges = rng.random(5001), np.linspace(0, 1, 5)
    shares = np.histogram(x, edges)[0] / x.size
    got = tn.grad(lambda e: tn.histogram(x, e, density=True)[0].sum())(tensor(edges))
    assert_matches(got, np.diff(16 * shares, prepend=0, append=0), atol=1e-12)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_bincount_refuses_a_negative_element(dtype):
    with pytest.raises(ValueError, match="negative, got -2"):
        tn.bincount(tn.asarray([3, -2], dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("length", [3, 515, 8195, 150_001])
def test_counts_of_every_range(length, dtype, rng):
    for below in 1, 7, 256, 257, 2048, 2049, 60_000:
        x = rng.integers(0, min(below, np.iinfo(dtype).max + 1), length).astype(dtype)
        crowded = np.where(rng.random(length) < 0.9, x[0], x)
        outlier = np.minimum(x, 5)
        outlier[1] = x.max()
        for each in x, np.sort(x), crowded, outlier:
            for least in 0, 3000:
                assert_matches(
                    tn.bincount(tensor(each), minlength=least), np.bincount(each, minlength=least)
                )
        if np.iinfo(dtype).min:
            outlier[1] = np.iinfo(dtype).min
            with pytest.raises(ValueError, match="must not be negative"):
                tn.bincount(tensor(outlier))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_trapezoid_at_the_limits(dtype):
    x = np.full((2, 40_000), np.finfo(dtype).max / 4, dtype)
    x[1] = 1
    np.testing.assert_allclose(tn.trapezoid(tensor(x), dx=1e-9), np.trapezoid(x, dx=1e-9), 1e-5)
    x[0], x[1, 0] = 1, np.inf
    assert_matches(tn.trapezoid(tensor(x), dx=-2), np.trapezoid(x, dx=-2))


def test_a_long_trapezoid_of_neighbours_that_cancel():
    y = np.tile([1e15, -1e15], 20_000) + 0.125
    assert_matches(tn.trapezoid(tensor(y)), np.trapezoid(y))


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "float16", "float32", "float64"])
def test_angles_of_real_numbers(dtype):
    x = np.array([-2, -0.0, 0, 3]).astype(dtype)
    assert_matches(tn.angle(tensor(x)), np.angle(x))


def test_the_gradient_of_weights_in_blocks(rng):
    x, w = rng.integers(0, 9, 5001), rng.random(5001)
    got = tn.grad(lambda w: tn.histogram(x, 9, (0, 9), weights=w)[0] @ tn.arange(9.0))(tensor(w))
    assert_matches(got, x.astype(float))


@pytest.mark.any_device
@pytest.mark.parametrize(
    "call",
    [
        "xp.histogram(a, 3, (t[0], t[2]))",
        "xp.histogram(a, 3, t[::2])",
        "[xp.histogram_bin_edges(a, 3, t[::2])]",
        "xp.histogram2d(a, a, t)",
        "xp.histogram2d(a, a, [t, 2])",
        "xp.histogram2d(a, a, 2, weights=t)",
        "xp.histogram2d(a, a, 2, [t[:2], (0, 1)])",
        "xp.histogramdd(a[:, None], [t])[:1]",
    ],
)
def test_any_operand_of_a_histogram_decides_the_device(call):
    a, t = np.array([0.1, 0.7, 0.2]), np.array([0, 0.5, 1])
    results = eval(call, {"xp": tn, "a": a, "t": tensor(t)})
    for got, want in zip(results, eval(call, {"xp": np, "a": a, "t": t}), strict=True):
        assert_matches(got, want)


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("shape", "axis"), [((4,), 0), ((2, 4), 1), ((4, 3), 0), ((4, 9), 0), ((4, 0), 0)]
)
def test_long_repeats(shape, axis, rng):
    x, counts = rng.random(shape, "float32"), [70_001, 0, 1, 40_000]
    assert_matches(tn.repeat(tensor(x), counts, axis), np.repeat(x, counts, axis))
    got = tn.grad(lambda x: tn.repeat(x, counts, axis).sum())(tensor(x))
    assert_matches(got, np.expand_dims(counts, tuple({*range(x.ndim)} - {axis})) + 0 * x, "float32")


def test_many_repeats(rng):
    x, counts = rng.random(300_001), rng.integers(0, 7, 300_001, "int8")
    assert_matches(tn.repeat(x, counts), np.repeat(x, counts))


@pytest.mark.parametrize("used", [0, 1, 2, 300])
@pytest.mark.parametrize("shape", [(9001,), (9001, 3)])
def test_repeats_that_are_mostly_zero(shape, used, rng):
    x, counts = rng.random(shape), np.zeros(9001, "int64")
    counts[rng.choice(9001, used, replace=False)] = rng.integers(1, 9, used)
    assert_matches(tn.repeat(x, counts, 0), np.repeat(x, counts, 0))
    got = tn.grad(lambda x: tn.repeat(x, counts, 0).sum())(tensor(x))
    assert_matches(got, (counts + 0 * x.T).T)
    counts[77] = -1
    with pytest.raises(ValueError, match="must not be negative"):
        tn.repeat(x, counts, 0)


@pytest.mark.any_device
@pytest.mark.parametrize("places", [[9, 5], [0, 0, -1], [100_000, 7, 100_000]])
def test_a_few_insertions_in_a_long_axis(places, rng):
    x, new = rng.random((2, 100_000)), np.arange(len(places))
    assert_matches(tn.insert(tensor(x), places, new, 1), np.insert(x, places, new, 1))


@pytest.mark.skipif(DEVICE != "cpu", reason="measures the CPU's pool")
def test_temporaries_are_small_beside_the_operands():
    run_python(
        """
        import numpy as np, tensorn as tn

        n = 1 << 23
        u, f = tn.asarray(np.ones(n, "uint8")), tn.asarray(np.ones(n, "float32"))
        for call in (
            "tn.histogram(u, 256, (0, 256))",
            "tn.histogram(f, 100, weights=f)",
            "tn.histogram2d(f, f)",
            "tn.bincount(u, f)",
            "tn.repeat(u[:2], [n, 1])",
            "tn.repeat(u[:1024], [n // 1024] * 1024)",
            "tn.isin(u, [1, 2])",
            "tn.isin(u[:3], u)",
            "tn.isin(f, f[:3])",
            "tn.insert(u, [5, 9], 1)",
            "tn.interpolate(f[None, None], 3)",
            "tn.interpolate(u.view(1, 1, -1, 4), (3, 4))",
            "tn.max_pool1d(f[None, None], 16)",
            "tn.conv1d(f[None, None, : 2**17 + 999], f[None, None, : 2**17])",
        ):
            eval(call)
            assert tn.default_pool().stats().peak < 2.5 * n, call
        """,
        OMP_NUM_THREADS="1",
    )
