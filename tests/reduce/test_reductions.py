"""Reductions against NumPy and SciPy working in double precision."""

import warnings
from typing import Any

import numpy as np
import pytest
import scipy.special
from numpy.random import Generator
from on_device import tn
from support import (
    COMPLEX,
    DTYPES,
    EDGE_SHAPES,
    INTEGERS,
    LARGE_SHAPES,
    LOW,
    Array,
    Shape,
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    random_array,
    random_layout,
    random_shape,
    random_values,
    rounded,
    stand_in,
    tensor,
    widened,
)

pytestmark = pytest.mark.any_device

EXACT = ["min", "max", "argmin", "argmax", "any", "all"]
NAMES = ["sum", "prod", "mean", "var", "std", "logsumexp", *EXACT]
every_reduction = pytest.mark.parametrize("name", NAMES)


def answer(name: str, x: Array, **options: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):
        if name != "logsumexp":
            return np.asarray(getattr(np, name)(x, **options))
        if x.ndim == 0:
            return x
        if x.size == 0:
            return np.asarray(np.log(np.sum(np.exp(x), **options)))
        return np.asarray(scipy.special.logsumexp(x, **options))


def result_dtype(name: str, dtype: str) -> str:
    result = answer(name, np.ones(2, stand_in(dtype))).dtype.name
    return dtype if result == "float16" else result


def check(name: str, x: Array, dtype: str, **options: Any) -> None:
    with described(dtype, options, x):
        ours, result = getattr(tn, name), result_dtype(name, dtype)
        exact = name in EXACT or result in INTEGERS
        try:
            want = answer(name, widened(x) if exact else precise(x), **options)
        except ValueError:  # The extremum of nothing.
            with pytest.raises(ValueError, match=name):
                ours(tensor(x, dtype), **options)
            return
        got = ours(tensor(x, dtype), **options)
        if exact:
            assert_matches(got, want, result)
            return
        # Rounding errors are relative to the terms, however much of them cancels.
        eps = epsilon("float32" if result in LOW else result)
        count = x.size // max(want.size, 1)
        rtol = eps * (16 + (count if name == "prod" else count**0.5))
        scale = 1.0 if name == "logsumexp" else 0.0
        if name in ("sum", "mean"):
            scale = answer(name, np.abs(precise(x)), **options)
        elif name in ("var", "std"):
            axes = {"axis": options.get("axis"), "keepdims": options.get("keepdims", False)}
            scale = answer("mean", np.abs(precise(x)) ** (2 if name == "var" else 1), **axes)
        atol = rtol * np.nan_to_num(scale, posinf=0)
        if result in LOW:
            rtol += epsilon(result)
            atol += epsilon(result) * float(tn.finfo(got.dtype).smallest_normal)
        assert_matches(got, want, result, rtol, atol)


def operand(rng: Generator, name: str, shape: Shape, dtype: str) -> Array:
    if name == "prod" and dtype not in ("bool", *INTEGERS):  # No partial product may overflow.
        near_one = np.exp(precise(random_values(rng, shape, dtype)) / (8 + np.prod(shape) ** 0.5))
        return random_layout(rng, rounded(near_one * rng.choice([-1, 1], shape), dtype))
    if name in ("any", "all") and rng.random() < 0.7:  # Let few elements decide.
        rare = rng.random(shape) < 2 / (1 + max(shape, default=1))
        return random_layout(rng, rounded(rare ^ (name == "all"), dtype))
    extremes = dtype in INTEGERS if name not in EXACT else rng.random() < 0.3
    return random_array(rng, shape, dtype, extremes and dtype not in COMPLEX)


def random_axis(rng: Generator, name: str, ndim: int) -> Any:
    if ndim == 0 or rng.random() < 0.2:
        return None
    if name.startswith("arg") or rng.random() < 0.5:
        return int(rng.integers(-ndim, ndim))
    axes = rng.permutation(ndim)[: rng.integers(ndim + 1)]
    return tuple(int(axis) - pick(rng, (0, ndim)) for axis in axes)


@every_reduction
def test_every_dtype_on_any_axes(rng: Generator, name: str) -> None:
    for dtype in few(DTYPES):
        if name == "logsumexp" and dtype in COMPLEX:
            with pytest.raises(TypeError, match=dtype):
                tn.logsumexp(tn.ones(2, dtype=dtype))
            continue
        for shape in few([*EDGE_SHAPES, *(random_shape(rng) for _ in range(10))]):
            options = {"axis": random_axis(rng, name, len(shape)), "keepdims": rng.random() < 0.3}
            check(name, operand(rng, name, shape, dtype), dtype, **options)


@every_reduction
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_large_operands_on_each_axis(rng: Generator, name: str, shape: Shape) -> None:
    dtype = pick(rng, ["float32", "float32", "float64", "bfloat16", "int16"])
    x = operand(rng, name, shape, dtype)
    for axis in (None, *range(len(shape))) if len(shape) > 1 else (None,):
        check(name, x, dtype, axis=axis)


@every_reduction
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_every_tail_length(rng: Generator, name: str, dtype: str) -> None:
    x = np.ascontiguousarray(operand(rng, name, (3, 140), dtype))
    for n in few([*range(1, 35), 63, 64, 65, 127, 128, 129]):
        check(name, x[:, 1 : n + 1], dtype, axis=n % 2)
        check(name, x[0, :n], dtype)


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize(
    "shape",
    [(1_000_003,), (1031, 1033), (3, 350_003), (350_003, 3), (131, 1033), (300, 4200)],
    ids=str,
)
@pytest.mark.cpu_only
def test_the_bits_do_not_depend_on_the_thread_count(rng: Generator, shape: Shape) -> None:
    x = tensor(1 + rng.standard_normal(shape, np.float32) / 1000)
    for name in ("sum", "prod", "mean", "var", "logsumexp", "argmax"):
        for axis in (None, 0, -1):
            results = set()
            for threads in (1, 2, 3):
                tn.set_num_threads(threads)
                results.add(host(getattr(tn, name)(x, axis=axis)).tobytes())
            assert len(results) == 1, (name, axis)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(300_001,), (5, 9001), (9001, 11), (2, 70, 1100), (3, 33, 8)])
def test_one_pass_gives_a_variance_to_the_last_bit(rng: Generator, shape: Shape) -> None:
    """Also where the first value, from which the others are measured, is far from them."""
    noise = rng.standard_normal(shape)
    for axis in range(len(shape)):
        spike = np.full(shape, 0.1)
        np.moveaxis(spike, axis, 0)[0] = 3e4
        for x in (noise, 1e6 + noise, 1e18 * noise, spike, np.full(shape, 0.1)):
            x = x.astype(np.float32)
            for name in ("var", "std") if shape[axis] >= 32 else ():
                want = getattr(np, name)(x.astype(np.float64), axis, ddof=1).astype(np.float32)
                got = host(getattr(tn, name)(tensor(x), axis, ddof=1))
                np.testing.assert_allclose(got, want, rtol=2**-23, atol=1e-12)
    noise.flat[-1] = np.inf
    assert np.isnan(host(tensor(noise.astype(np.float32)).var()))


@pytest.mark.parametrize(
    "shape", [(100_003,), (300, 131), (131, 2100), (2100, 64), (70, 3, 200), (3, 40_001)]
)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_long_sums_keep_their_documented_bound(rng: Generator, shape: Shape, dtype: str) -> None:
    noise = random_values(rng, shape, dtype)
    for x in (noise, noise + 1000, noise * np.exp(8 * rng.standard_normal(shape, np.float32))):
        for axis in (None, *range(len(shape))):
            want, size = precise(x).sum(axis), np.abs(precise(x)).sum(axis)
            assert_matches(tn.sum(tensor(x), axis), want, dtype, 2**-23, 2**-22 * size)
            wide = tn.sum(tensor(x), axis, dtype=want.dtype)
            assert_matches(wide, want, want.dtype.name, 0, 2**-45 * size)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_term_of_a_short_row_counts_once(rng, dtype):
    for n in range(63, 400, 13):
        x = np.tril(rng.integers(-2, 3, (n, n)))
        assert_matches(tn.asarray(x).astype(dtype).sum(1), x.sum(1), dtype)
        assert_matches(
            tn.linalg.norm(tn.asarray(x[-1]).astype(dtype)), np.linalg.norm(x[-1]), dtype
        )


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16"])
def test_each_of_many_rows_gets_its_own_sum(rng: Generator, dtype: str) -> None:
    """Four distant rows are then read at once."""
    x = rng.integers(-2, 3, (8839, 1001), np.int8)
    t = tn.asarray(x).astype(dtype)
    assert_matches(t.sum(1), x.sum(1), dtype)
    t[4000, 40:57:8] = 3e38
    t[4000, 64:81:8] = -3e38
    assert tn.isfinite(t.sum(1)).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "float64", "complex128"])
def test_every_part_of_a_long_row_counts_once(rng: Generator, dtype: str) -> None:
    """Its quarters are read at once."""
    x = rng.integers(1, 9, 140_003).astype(dtype)
    assert_matches(tn.sum(x), x.sum(), rtol=0)
    for place in (0, x.size - 1, *rng.integers(x.size, size=60)):
        t = tn.array(x)
        t[place] = 9
        assert t.max() == 9
        t[place] = 0
        assert t.min() == 0


@pytest.mark.parametrize(
    "shape", [(5000,), (300, 131), (131, 300), (2, 9000), (1001, 64), (9, 200)]
)
def test_long_sums_do_not_overflow_or_underflow_on_the_way(rng: Generator, shape: Shape) -> None:
    x = rng.uniform(2e38, 3e38, shape).astype(np.float32)
    for axis in range(len(shape)):
        assert_matches(tn.mean(tensor(x), axis), precise(x).mean(axis), "float32", 2**-23)
    for scale in (1e-30, 1e-22, 1, 1e19, 1e30):
        x = rng.standard_normal(shape, np.float32) * np.float32(scale)
        want = np.linalg.norm(precise(x).ravel())
        assert_matches(tn.linalg.norm(tensor(x)), want, "float32", 2**-22)


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_wins_from_every_place_in_a_long_row(rng: Generator, name: str, dtype: str) -> None:
    x = random_values(rng, (530, 530), dtype)
    np.fill_diagonal(x, np.nan)
    check(name, x, dtype, axis=1)


@pytest.mark.cpu_only
def test_a_mean_of_the_largest_bfloat16_values_does_not_overflow() -> None:
    x = tn.full(5000, 3e38, dtype=tn.bfloat16)
    assert x.mean() == x[0]


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "float64"])
def test_the_first_of_equal_extremes_wins(rng: Generator, name: str, dtype: str) -> None:
    for shape in ((70,), (33, 35), (401, 503)):
        rare = rng.random(shape) < 3 / shape[-1]
        x = random_layout(rng, rounded(rare ^ (name == "argmin"), dtype))
        for axis in (None, 0, -1):
            check(name, x, dtype, axis=axis)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "logsumexp"])
def test_infinities(name: str) -> None:
    rows = [[1, np.inf, 2], [-np.inf, 1, 2], [np.inf, -np.inf, 1], [np.inf] * 3, [-np.inf] * 3]
    for dtype in ("float16", "float32", "float64"):
        x = np.pad(np.array(rows, dtype), ((0, 0), (40, 40)), constant_values=1)
        check(name, x, dtype, axis=1)
        check(name, x.T.copy(), dtype, axis=0)


@pytest.mark.parametrize("name", ["var", "std"])
def test_degrees_of_freedom(rng: Generator, name: str) -> None:
    x = random_array(rng, (5, 4), "float64")
    x = x + np.arange(4)
    for ddof in (0, 1, 1.5, 4, 9):
        check(name, x, "float64", axis=1, ddof=ddof)
        check(name, x, "float64", axis=1, correction=ddof)
    assert_matches(tn.stddev(x), np.std(x), rtol=1e-14)


@pytest.mark.parametrize("name", ["sum", "prod", "mean"])
def test_a_chosen_dtype(name: str) -> None:
    x = np.array([[100, 90, 3], [7, 8, 120]], np.int8)
    for dtype in ("float32", "float64", "complex64") + (("int8", "int32") * (name != "mean")):
        want = getattr(np, name)(x, axis=1, dtype=dtype)
        assert_matches(getattr(tn, name)(tensor(x), axis=1, dtype=dtype), want, rtol=2e-7)
    tenths = np.full(1000, 0.1, np.float32)
    want = getattr(np, name)(tenths, dtype=np.float64)
    assert_matches(getattr(tn, name)(tensor(tenths), dtype=tn.float64), want, rtol=1e-13)


@every_reduction
def test_out_methods_and_other_operands(rng: Generator, name: str) -> None:
    x = random_array(rng, (5, 6, 7), "float64")
    want, function = answer(name, x, axis=1), getattr(tn, name)
    close = {"rtol": 1e-13, "atol": 1e-13}
    out = tensor(random_layout(rng, np.zeros_like(want)))
    assert function(tensor(x), axis=1, out=out) is out
    assert_matches(out, want, **close)
    assert_matches(function(x.tolist(), 1), want, **close)
    if name != "logsumexp":
        assert_matches(getattr(tensor(x), name)(1), want, **close)
    if not name.startswith("arg"):
        assert_matches(function(x, axis=[2, 0]), answer(name, x, axis=(0, 2)), **close)


def test_logsumexp_does_not_overflow() -> None:
    x = np.array([[1000, 1000], [-1000, -1001], [1e30, -1e30]], np.float32)
    check("logsumexp", x, "float32", axis=1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(1, 77), (40, 130), (3, 9000), (1, 300_001), (2, 70_000)])
def test_the_first_true_and_the_first_false(rng, restore_threads, shape):
    tn.set_num_threads(3)
    for expected in (0, 1, 2, 30):
        marks = rng.random(shape) < expected / shape[1]
        for x in (marks, ~marks):
            any_bytes = (x * rng.integers(1, 256, shape)).astype(np.uint8).view(bool)
            for name in ("argmax", "argmin"):
                for axis in (1, None):
                    assert_matches(getattr(tn, name)(any_bytes, axis), getattr(x, name)(axis))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32", "float64"])
def test_a_flat_position_among_short_rows(rng, dtype):
    for _ in range(12):
        x = random_array(rng, pick(rng, [(30_000, 3), (40, 70, 2), (3, 90, 37)]), dtype, True)
        with described(x):
            for name in ("argmax", "argmin"):
                assert_matches(getattr(tn, name)(tensor(x, dtype)), getattr(precise(x), name)())


@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", "i2", "u2", "i4", "u4"])
def test_sums_and_means_of_narrow_integers_are_exact(rng, dtype):
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for shape in few(
        [(5, 9), (700, 33), (257, 64), (6, 4101), (270, 2100), (40, 7, 19), (2, 300, 65)]
    ):
        drawn = rng.integers(least, most, shape, endpoint=True)
        for values in (drawn, np.full(shape, most), np.full(shape, least)):
            x = values.astype(dtype)[..., 1:]
            t = tensor(values.astype(dtype))[..., 1:]
            for axis in (None, -1, -2):
                with described(x, axis):
                    assert_matches(t.sum(axis), x.sum(axis))
                    assert_matches(t.mean(axis), x.mean(axis), rtol=0)
                    assert_matches(t.sum(axis, "float64"), x.sum(axis, "float64"), rtol=0)
                    fused = tn.fuse(lambda t, axis: (t > 0).mean(axis))
                    assert_matches(fused(t, axis), (x > 0).mean(axis), rtol=0)


def test_wide_columns_in_several_chunks(rng):
    x = rng.integers(-999, 999, (2, 300, 4200)).astype(np.float32)
    for name in ("sum", "min", "argmax"):
        assert_matches(getattr(tn, name)(tensor(x), 1), getattr(x, name)(1))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "f4", "f8", "c8", "c16"])
def test_the_middle_axis_of_many_small_slabs(rng, dtype):
    for _ in range(12):
        shape = rng.integers(30, 300), *(int(2 ** rng.uniform(1, 7.1)) for _ in range(2))
        whole = rng.integers(-2, 3, shape).astype(dtype)
        at = pick(rng, [np.s_[:], np.s_[::-1], np.s_[:, ::-1], np.s_[..., 1:]])
        x, t = whole[at], tensor(whole)[at]
        for name in ("sum", "mean", "any", "min", "argmax"):
            want = getattr(x, name)(1)
            with described(x, name):
                assert_matches(getattr(tn, name)(t, 1), want, rtol=1e-3 * (name == "mean"))
        out = tn.empty(x.shape[::-2], x.dtype).T
        assert_matches(tn.max(t, 1, out=out), x.max(1))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["sum", "max", "argmin", "any", "mean"])
def test_many_results_of_permuted_axes(rng, name):
    for _ in range(10):
        x = rng.integers(-2, 3, (9, 20, 30, 3)).astype("float32").transpose(rng.permutation(4))
        axis = int(rng.integers(4))
        with described(x, axis):
            assert_matches(getattr(tn, name)(x, axis), getattr(x, name)(axis), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32"])
@pytest.mark.parametrize("threads", [2, 3])
def test_a_decided_result_stops_no_other(rng, restore_threads, dtype, threads):
    tn.set_num_threads(threads)
    for shape in [(5, 200, 40), (3, 400, 40), (2, 90, 170), (1, 100, 160), (40, 50, 300)]:
        for share in (0, 0.01, 0.5, 0.99, 1):
            x = (rng.random(shape) < share).astype(dtype)
            t = tn.asarray(x)
            for axes in [(0, 2), (0, 1), (1, 2), 0, 1, 2]:
                assert np.array_equal(t.any(axes), x.any(axes)), (shape, share, axes)
                assert np.array_equal(t.all(axes), x.all(axes)), (shape, share, axes)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["any", "all", "sum", "max", "var", "count_nonzero"])
def test_threads_change_no_result_on_any_axes(rng, restore_threads, name):
    for _ in range(60):
        shape = rng.permutation([rng.integers(2, 9), *rng.integers(20, 200, 2)])
        x = (rng.random(shape) < rng.choice([0.01, 0.5, 0.99])).astype(rng.choice(["f4", "i8"]))
        t, axes = tn.asarray(x), tuple(rng.permutation(3)[: rng.integers(1, 3)])
        results = []
        for threads in (1, 3):
            tn.set_num_threads(threads)
            results.append(getattr(tn, name)(t, axes))
        assert results[0].tobytes() == results[1].tobytes(), (shape, axes)
        np.testing.assert_allclose(results[0], getattr(np, name)(x, axes), rtol=1e-3)
