"""The standard's functions that are composed in Python, and its inspection, against NumPy."""

import numpy as np
import pytest
from on_device import tn
from support import (
    FLOATS,
    assert_matches,
    described,
    few,
    may_share,
    pick,
    random_array,
    random_shape,
    random_values,
    tensor,
)

pytestmark = [pytest.mark.once, pytest.mark.any_device]


def calls(rng, x):
    """Names of functions, each with random arguments that suit `x`."""
    axis = int(rng.integers(-x.ndim, x.ndim))
    size, k = x.shape[axis], int(rng.integers(-4, 5))
    yield "nonzero", (), {}
    yield "count_nonzero", (), {"axis": pick(rng, (None, axis)), "keepdims": True}
    yield "repeat", (abs(k),), {"axis": pick(rng, (None, axis))}
    yield "repeat", (rng.integers(0, 3, size),), {"axis": axis}
    yield "tile", (tuple(rng.integers(0, 3, rng.integers(0, 5))),), {}
    yield "roll", (k,), {"axis": pick(rng, (None, axis))}
    yield "roll", ((k, 70),), {"axis": (axis, 0)}
    yield "tril", (), {"k": k}
    yield "triu", (), {"k": k}
    yield "diff", (), {"axis": axis, "n": abs(k)}
    yield "diff", (), {"axis": axis, "prepend": x, "append": x.dtype.type(1)}
    if x.size:
        yield "take", (rng.integers(-size, size, random_shape(rng)[:2]),), {"axis": axis}
        yield "take", ([0, -1],), {}
        yield "take_along_axis", (rng.integers(-size, size, x.shape),), {"axis": axis}
    if x.ndim > 1:
        yield "matrix_transpose", (), {}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex128"])
def test_against_numpy(rng, dtype):
    for _ in few(range(40)):
        x = random_array(rng, random_shape(rng, 1), dtype)
        for name, args, options in calls(rng, x):
            with described(name, x, args, options):
                got = getattr(tn, name)(t := tensor(x), *args, **options)
                want = getattr(np, name)(x, *args, **options)
                pairs = zip(got, want, strict=True) if name == "nonzero" else [(got, want)]
                for mine, theirs in pairs:
                    assert_matches(mine, theirs)
                    assert may_share(mine, t) == np.shares_memory(theirs, x)


def test_tile_of_long_rows(rng):
    for shape in (70,), (3, 64), (2, 0, 65), (2, 1, 3, 64):
        x = random_array(rng, shape, "int16")
        for counts in 3, (2, 1), (2, 0), (1, 3, 2), (2, 1, 2, 2), (2, 1, 1, 1, 2):
            assert_matches(tn.tile(tensor(x), counts), np.tile(x, counts))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", range(4))
def test_meshgrid(indexing, count):
    vectors = [np.arange(2), np.ones(3, "float32"), np.arange(4.0)][:count]
    grids = tn.meshgrid(*vectors, indexing=indexing)
    for got, want in zip(grids, np.meshgrid(*vectors, indexing=indexing), strict=True):
        assert_matches(got, want)
        assert got.writable


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != "tf32"])
def test_nextafter(rng, dtype):
    x, y = (random_values(rng, (2000,), dtype, extremes=True) for _ in "xy")
    with np.errstate(all="ignore"):
        assert_matches(tn.nextafter(x, y), np.nextafter(x, y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logaddexp2_of_equal_operands_is_exact(dtype):
    x = np.arange(-20, 20, dtype=dtype) / 2
    assert_matches(tn.logaddexp2(tn.array(x), x), np.logaddexp2(x, x))


def test_nextafter_of_numbers_and_tf32():
    assert tn.nextafter(tn.ones(1, tn.tf32), 2).tolist() == [1 + 2**-10]
    assert_matches(tn.nextafter(np.ones(2, "float32"), 0), np.nextafter(np.ones(2, "float32"), 0))
    assert_matches(tn.asarray(tn.nextafter(0, -1)), np.nextafter(0, -1))  # Moved to the device.


@pytest.mark.cpu_only
def test_inspection():
    info, theirs = tn.__array_namespace_info__(), np.__array_namespace_info__()
    assert info.default_dtypes() == theirs.default_dtypes()
    for kind in (None, "integral", ("bool", "complex floating")):
        assert info.dtypes(kind=kind) == theirs.dtypes(kind=kind)
    assert info.devices()[0] == info.default_device() == tn.ones(1).device
    most = info.capabilities()["max dimensions"]
    assert tn.ones((1,) * most).ndim == most
    with pytest.raises(ValueError, match="axes"):
        tn.ones((1,) * (most + 1))


@pytest.mark.cpu_only
def test_namespace():
    t = tn.ones(2)
    assert t.__array_namespace__() is t.__array_namespace__(api_version="2022.12") is tn
    assert tn.__array_api_version__ == "2025.12"
    with pytest.raises(ValueError, match=r"2019\.01"):
        t.__array_namespace__(api_version="2019.01")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: tn.take(t, [0.5]), TypeError, "take: the indices must be integers"),
        (lambda t: tn.take(t, [6]), IndexError, "out of bounds"),
        (lambda t: tn.take_along_axis(t, [0]), ValueError, "as many axes"),
        (lambda t: tn.repeat(t, -1), ValueError, "must not be negative"),
        (lambda t: tn.repeat(t, [1, 2], 1), ValueError, "do not fit axis 1"),
        (lambda t: tn.repeat(t, [2**62, 2**62], 0), ValueError, "too large"),
        (lambda t: tn.tile(t, -1), ValueError, "tile"),
        (lambda t: tn.roll(t, (1, 2, 3), (0, 1)), ValueError, "3 shifts do not fit 2 axes"),
        (lambda t: tn.diff(t, -1), ValueError, "must not be negative"),
        (lambda t: tn.nonzero(t[0, 0]), ValueError, "0-d"),
        (lambda t: tn.meshgrid(t, indexing="yx"), ValueError, "indexing must be"),
        (lambda t: tn.nextafter(t, 1j), TypeError, "real numbers"),
        (lambda t: tn.nextafter(tn.ones(2), tn.ones(3)), ValueError, "nextafter: shapes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(tn.ones((2, 3)))
