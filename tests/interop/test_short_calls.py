"""Calls that have a short way give NumPy's result, and the general way's to the bit."""

import numpy as np
import pytest
from support import described, pick

import tensorn as tn
from tensorn._core.dispatch import Tracer, trace
from tensorn._core.handle import is_scalar

HUGE = 2**70
SIZES = [1, 2, 5, 16, 17, 63, 64, 65, 130, 1000, 1025, 5000]


def check(code, rtol=0, **given):
    """A tracer sees every primitive, and so makes a call take the general way."""
    ours = {name: tn.array(x) if type(x) is np.ndarray else x for name, x in given.items()}
    with described(code, *given.values()), np.errstate(all="ignore"):
        try:
            want = eval(code, {"xp": np, **given})
        except (ValueError, IndexError, OverflowError, TypeError) as error:
            with pytest.raises(type(error)):
                eval(code, {"xp": tn, **ours})
            return
        got = eval(code, {"xp": tn, **ours})
        general = trace(Tracer(), eval, code, {"xp": tn, **ours})
        assert is_scalar(got) == is_scalar(general) == np.isscalar(want)
        np.testing.assert_array_equal(got.numpy(), general.numpy(), strict=True)
        np.testing.assert_allclose(got.numpy(), np.asarray(want), rtol, rtol, strict=True)


def numbers(rng, shape, dtype):
    x = (rng.standard_normal(shape) * 9).round(pick(rng, [0, 9]))
    if "float" not in dtype:
        return x.astype(np.int64).astype(dtype)
    x.flat[rng.integers(0, x.size, pick(rng, [0, 0, 2]))] = pick(rng, [np.nan, np.inf, -np.inf])
    return x.astype(dtype)


def any_numbers(rng, shape):
    return numbers(rng, shape, pick(rng, ["float64", "float32", "int64", "int16", "uint8", "bool"]))


def test_positions_and_counts(rng):
    for _ in range(150):
        x = any_numbers(rng, (*pick(rng, [(), (), (3,), (17,), (2, 9)]), pick(rng, SIZES[:9])))
        axis = pick(rng, [None, -1, x.ndim - 1, 0, x.ndim])
        for code in ("x.argmax(axis)", "x.argmin(axis)", "(x > 0).sum(axis)"):
            check(code, x=x, axis=axis)
        check("xp.stack(xp.nonzero(x > c))", x=x, c=pick(rng, [-30, 0, 9]))
        check("xp.stack(xp.nonzero(x))", x=x)
        check("x[x.T.copy().T > -3]", x=x)


@pytest.mark.once
def test_a_few_elements_of_a_vector(rng):
    for _ in range(100):
        x = any_numbers(rng, (40,))
        i = rng.integers(-13, pick(rng, [14, 14, 15]), pick(rng, [(0,), (5,), (2, 3), (300,)]))
        check(pick(rng, ["x[::3][i]", "x[::-3][i]", "x[:14][i]", "xp.take(x[:14], i)"]), x=x, i=i)
        several = numbers(rng, i.shape, "int16") if i.size else 1
        value = pick(rng, [3, 2.5, HUGE, np.array(7, x.dtype), several])
        value = pick(rng, [value, x[: i.size]]) if i.shape == (5,) else value
        if i.size and (i.max() < 14 or value is not HUGE):  # Two errors may come in either order.
            check("[y := x.copy(), y[::-3].__setitem__(i, v)][0]", x=x, i=i, v=value)
    check("[y := x.copy(), y.__setitem__(i, y[:3])][0]", x=np.arange(5.0), i=np.array([1, 2, 3]))
    check("x[:0][i]", x=x, i=np.zeros(1, "int64"))


@pytest.mark.once
def test_counting(rng):
    for size in SIZES:
        x = rng.integers(pick(rng, [0, 0, -1]), pick(rng, [1, 9, 20_000]), size)
        for w in (None, rng.standard_normal(size), rng.standard_normal(size + 1), x):
            n, narrow = pick(rng, [0, 12, 30_000, -1]), x.astype(pick(rng, ["u1", "i2", "i4"]))
            check("xp.bincount(x, w, n)", x=x, w=w, n=n)
            check("xp.bincount(x, w, n)", x=narrow, w=w, n=n)


@pytest.mark.once
def test_interpolation(rng, restore_threads):
    tn.set_num_threads(3)
    for _ in range(120):
        knots = np.sort(numbers(rng, pick(rng, SIZES[1:]), "int64") + pick(rng, [0.0, 0.5]))
        knots = pick(rng, [knots, np.unique(knots), np.sort(rng.standard_normal(knots.size) * 9)])
        x = numbers(rng, pick(rng, [*SIZES, (3, 7)]), "float64")
        x = pick(rng, [x, np.sort(x), np.sort(x) / 50, float(x.flat[0]), np.array(0.5)])
        values = numbers(rng, knots.size, "float64")
        if knots.size > 1:
            options = pick(rng, ["", "", ", -1.0, 7.0"])
            check(f"xp.interp(x, k, v{options})", 1e-13, x=x, k=knots, v=values)
    assert tn.signbit(tn.interp(tn.array([0.0, 3.0]), tn.arange(2.0), -tn.zeros(2))).all()


@pytest.mark.once
def test_triangles(rng):
    for _ in range(200):
        stack = pick(rng, [(), (), (3,), (2, 70)])
        x = any_numbers(rng, (*stack, pick(rng, SIZES[:7]), pick(rng, SIZES[:9])))
        k = pick(rng, [0, 0, 1, -1, 7, -7, 200, -200])
        check(pick(rng, ["xp.tril(x, k)", "xp.triu(x, k)"]), x=x, k=k)
    x = tn.ones((2, 3))
    assert tn.tril(x, 2**63 - 1).all() and tn.triu(x, -(2**63)).all()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_dot_products_with_conjugates(rng, dtype):
    for length in [*SIZES, 127, 128, 9001, 70_001]:
        for stack in [(), (1,), (3,), (2, 1, 3)]:
            x, y = (
                rng.random((*stack, length, 2)).view(complex)[..., 0].astype(dtype) for _ in "xy"
            )
            check("xp.vecdot(x, y)", 1e-3, x=x, y=y)
            check("xp.vdot(x, y)", 1e-3, x=x, y=y)


def test_repeats(rng):
    for _ in range(150):
        x = any_numbers(rng, pick(rng, [(1,), (7,), (3, 5), (4, 2, 3), (300,)]))
        axis = pick(rng, [None, *range(-1, x.ndim)])
        counts = rng.integers(0, pick(rng, [1, 3, 9]), x.size if axis is None else x.shape[axis])
        counts = pick(rng, [counts, counts, counts - 1, np.append(counts, 1), 0, 1, 2, 6, -1])
        check("xp.repeat(x, counts, axis)", x=x, counts=counts, axis=axis)
        check("xp.tile(x, counts)", x=x, counts=pick(rng, [2, (2, 3), (0, 2), (2, 1, 1, 2)]))


@pytest.mark.once
@pytest.mark.parametrize("name", ["add", "maximum", "minimum"])
def test_folds_of_a_vector(rng, name):
    for size in SIZES:
        x = numbers(rng, size, pick(rng, ["float64", "int64"]))
        starts = rng.integers(0, size + pick(rng, [0, 0, 1]), pick(rng, [1, 6]))
        check(f"xp.{name}.reduceat(x, starts)", 1e-12, x=x, starts=starts)
        check(f"xp.{name}.accumulate(x)", 1e-10, x=x)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_matrices(rng, dtype):
    rtol = 1e4 * np.finfo(dtype).eps
    for n in (1, 2, 3, 8, 31, 32):
        a = rng.permutation(rng.standard_normal((n, n)) / n + np.eye(n)).astype(dtype)
        for code in ("xp.linalg.inv(a)", "xp.linalg.inv(a.T)", "xp.linalg.det(a[::-1])"):
            check(code, rtol, a=a)
            check(code, rtol, a=a * 0)
        for shape in [(n,), (n, 1), (n, 31), (n, 40), (n + 1,), (2, n, 2)]:
            check("xp.linalg.solve(a, b)", rtol, a=a, b=rng.standard_normal(shape).astype(dtype))
    check("xp.linalg.det(a)", rtol, a=np.diag([1e30, 1e30, 1e-30, 1e-30]).astype(dtype))


@pytest.mark.once
def test_lists_and_numbers(rng):
    values = [3, -(2**63), 2**63, 2**24 + 1, 2**53 + 1, 1.5, 1e300, True, [], [[]], [[], [1]]]
    values += [[1, 2], (1, 2.5), [[1, 2], (3, 4)], [[1], [2.0]], [[1, 2], [3]], [[1], 2], [1, [2]]]
    values += [[True, 2], [2**63, 1], [2**53 + 1, 0.5], [[[0.1]] * 2] * 3, [1, 2j], [1e300, 2]]
    for value in values:
        for dtype in (None, "float64", "float32", "int64"):
            if dtype != "int64" or "e+300" not in repr(value):
                check("xp.array(value, dtype)", value=value, dtype=dtype)
    for code in (
        "sqrt(2.0)",
        "maximum(1.5, 2)",
        "maximum(2, 1.5)",
        "less(0.5, True)",
        "isnan(1.0)",
    ):
        check(f"xp.{code}")
    check("xp.append(x, 1)", x=np.ones(2, "float32"))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8", "bool"])
def test_medians_of_long_rows(rng, dtype):
    for shape in [(4096,), (4097,), (3, 5000), (40_001,)]:
        x = numbers(rng, shape, dtype)
        for name in ("median", "nanmedian"):
            check(f"xp.{name}(x)", x=x)
            check(f"xp.{name}(x.T, 0, keepdims=True)", x=x)


def test_a_few_searches_in_a_table_that_would_need_a_copy(rng):
    for _ in range(40):
        table = np.sort(any_numbers(rng, (9000,)), stable=True)
        wanted = pick(rng, [any_numbers(rng, (2,)), table[[0, 4500, -1]], np.array([np.nan])])
        table, side = np.stack([table, table[::-1]], 1), pick(rng, ["left", "right"])
        column = pick(rng, ["t[:, 0]", "t[::-2, 1]", "t[:, 0].copy()"])
        check(f"xp.searchsorted({column}, w, side)", t=table, w=wanted, side=side)


def test_narrow_matrices(rng):
    for columns in (2, 3, 5, 7, 12, 24):
        for dtype in ("uint8", "int16", "float32", "float64"):
            x = numbers(rng, (pick(rng, [70, 3000]), columns + 1), dtype)
            for code in ("x[:, 1:].argmin(0)", "x.argmax(0)", "xp.hstack([x[:, 1:], x[::-1]])"):
                check(code, x=x)
