"""Sorting, searching and sets, against NumPy."""

import numpy as np
import pytest
from on_device import tn
from support import (
    DTYPES,
    assert_matches,
    described,
    few,
    host,
    pick,
    random_array,
    random_shape,
    random_values,
    rounded,
    tensor,
    widened,
)

pytestmark = pytest.mark.any_device

REALS = [dtype for dtype in DTYPES if "complex" not in dtype]


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(widened(x), axis, stable=True)
    backwards = np.argsort(np.flip(widened(x), axis), axis, stable=True)
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def check_sort(x, dtype="", axis=-1, descending=False):
    order, t = stable_order(x, axis, descending), tensor(x, dtype)
    with described(x, axis, descending):
        assert_matches(tn.argsort(t, axis, descending=descending), order)
        got = tn.sort(t, axis, descending=descending)
        assert (got.dtype, got.shape) == (t.dtype, t.shape)
        # Bits, so that the signs of zeros and the payloads of NaNs keep their order too.
        assert host(got).tobytes() == np.take_along_axis(x, order, axis).tobytes()


@pytest.mark.parametrize("dtype", REALS)
def test_any_shape_and_layout(rng, dtype):
    for _ in few(range(25)):
        x = random_array(rng, random_shape(rng, 1), dtype, extremes=True)
        check_sort(x, dtype, rng.integers(-x.ndim, x.ndim), rng.random() < 0.5)


@pytest.mark.parametrize("dtype", [dtype for dtype in REALS if dtype not in ("bool", "tf32")])
def test_any_bits(rng, dtype):
    x = np.frombuffer(rng.bytes(3000 * np.dtype(dtype).itemsize), dtype)
    for descending in (False, True):
        check_sort(x, descending=descending)


KINDS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "ascending": lambda rng, n: np.arange(n),
    "descending": lambda rng, n: -np.arange(n),
    "constant": lambda rng, n: np.full(n, 3),
    "few values": lambda rng, n: rng.integers(-1, 2, n) * rng.choice([-1.0, 1.0], n),
    "one outlier": lambda rng, n: np.append(rng.integers(0, 5000, n - 1), 2e9),
    "every scale": lambda rng, n: 2.0 ** rng.integers(0, 31, n) + rng.integers(0, 3, n),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_long_rows_on_any_number_of_threads(rng, restore_threads, dtype, kind):
    for threads, shape in ((1, (40_001,)), (3, (2, 70_001)), (2, (50, 1001))):
        tn.set_num_threads(threads)
        x = rounded(KINDS[kind](rng, np.prod(shape)), dtype).reshape(shape)
        check_sort(x, descending=rng.random() < 0.5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_few_or_many_threads_share(rng, restore_threads, kind):
    x = rounded(KINDS[kind](rng, 600_011), pick(rng, ["int32", "float32", "float64"]))
    for threads in (2, 9):
        tn.set_num_threads(threads)
        assert_matches(tn.sort(x), np.sort(x))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "uint32", "float32", "uint64", "float64"])
def test_rows_of_every_short_length(rng, dtype):
    for length in [*range(1, 70), *range(125, 132), *range(253, 260), 300, 700, 1281]:
        x = random_values(rng, (2500 // length + 2, length), dtype, True)
        check_sort(x, dtype, descending=rng.random() < 0.5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_rows_that_are_hard_for_a_quicksort(rng, dtype):
    """Nearly all is the greatest key; and every pivot is among the least that are left."""
    x = np.full(3000, np.iinfo(dtype).max, dtype)
    x[[7, 1500]] = 1, 0
    check_sort(x)
    x, left = rng.permutation(3000).astype(dtype) + 1000, np.arange(3000)
    for turn in range(60):
        sampled = len(left) // 18 + len(left) // 9 * np.arange(9)
        fresh = left[sampled][x[left[sampled]] >= 1000]
        x[fresh] = 9 * turn + np.arange(len(fresh))
        left = left[x[left] >= np.median(np.median(x[left[sampled]].reshape(3, 3), axis=1))]
    check_sort(x)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_one_pair_out_of_order(dtype):
    x = np.tile(np.arange(333, dtype=dtype), (333, 1))
    x[np.arange(333), np.arange(333)] -= 2
    check_sort(x)


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64"])
@pytest.mark.parametrize("n", [21, 64, 256, 3000])
def test_wide_keys_that_differ_only_in_their_last_bits(rng, dtype, n):
    """Beside others that are far away, and so leave no room for those bits beside an index."""
    leads = rng.integers(0, 2**64, 5, "uint64") >> 12 << 12 & ~np.uint64(1 << 62)
    x = (rng.choice(leads, (3, n)) + rng.integers(0, 40, (3, n), "uint64")).view(dtype)
    assert_matches(tn.argsort(x), np.argsort(x, kind="stable"))
    assert_matches(tn.sort(x), np.sort(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64"])
@pytest.mark.parametrize("n", [1280, 70_001])
def test_labels(rng, dtype, n):
    for below in few([1, 100, 257, 2048, 2049]):
        x = rng.integers(0, below, n).astype(dtype)
        for second in x[1], np.iinfo(dtype).min, np.iinfo(dtype).max:
            x[1] = second
            check_sort(x, descending=rng.random() < 0.5)


def test_complex_numbers_go_by_real_then_imaginary_part(rng):
    z = (rng.integers(-2, 3, (9, 40)) + 1j * rng.integers(-2, 3, (9, 40))).astype("complex64")
    z[rng.random(z.shape) < 0.05] = complex(0, np.nan)
    for axis in (0, 1):
        check_sort(z, axis=axis)
        check_sort(z, axis=axis, descending=True)


def test_no_axis_flattens(rng):
    x = rng.standard_normal((3, 4)).T
    assert_matches(tn.sort(x, None), np.sort(x, None))
    assert_matches(tn.argsort(x, None), np.argsort(x, None))


def test_any_nonzero_byte_is_true():
    t = tn.asarray([7, 0, 2, 0, 1], "uint8").view("bool")
    assert tn.argsort(t).tolist() == [1, 3, 0, 2, 4]


@pytest.mark.parametrize("dtype", REALS)
def test_searchsorted(rng, dtype):
    for size in few((0, 1, 2, 3, 7, 64, 1000)):
        table, side = random_values(rng, (size,), dtype, True), pick(rng, ("left", "right"))
        order = np.argsort(widened(table))
        wanted = random_array(rng, random_shape(rng), dtype, True)
        want = np.searchsorted(widened(table)[order], widened(wanted), side)
        assert_matches(tn.searchsorted(table[order], wanted, side), want)
        assert_matches(tn.searchsorted(table, wanted, side, sorter=order), want)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64", "float32", "float64"])
def test_searching_for_the_ends_of_a_dtype(dtype, side):
    info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    ends = np.array([info.min, 1, info.max, *[np.inf, np.nan] * (dtype[0] == "f")], dtype)
    for table in (np.repeat(ends, 3), ends[:1], ends[1:2], ends[-1:]):
        wanted = np.tile(ends, 7)
        assert_matches(tn.searchsorted(table, wanted, side), np.searchsorted(table, wanted, side))


def test_searchsorted_promotes(rng):
    table, wanted = np.arange(-100, 100, dtype="int8"), 200 * rng.standard_normal(50_000)
    assert_matches(tn.searchsorted(table, wanted), np.searchsorted(table, wanted))
    assert tn.searchsorted(table, 1000) == 200
    tenth = np.array([0.1], "float32")
    assert tn.searchsorted(tn.asarray(tenth), 0.1, "right") == np.searchsorted(tenth, 0.1, "right")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64"])
def test_sets(rng, dtype):
    for _ in few(range(15)):
        x, other = (random_array(rng, random_shape(rng), dtype, dtype[0] != "c") for _ in "ab")
        other = np.append(other, x.ravel()[::3])
        with described(x, other):
            want = np.unique_all(x)._asdict()
            assert_matches(tn.unique_values(x), want["values"])
            for function in (tn.unique_all, tn.unique_counts, tn.unique_inverse):
                for field, got in function(x)._asdict().items():
                    assert_matches(got, want[field])
            assert_matches(tn.isin(x, other), np.isin(x, other))
            assert_matches(tn.isin(other, x, invert=True), np.isin(other, x, invert=True))


@pytest.mark.parametrize("known", [[True], [False, False], [True, False], []])
@pytest.mark.parametrize("invert", [False, True])
def test_membership_of_bools(known, invert):
    x, known = np.eye(3, dtype=bool), np.array(known, bool)
    assert_matches(
        tn.isin(tensor(x), tensor(known), invert=invert), np.isin(x, known, invert=invert)
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_isin_over_a_narrow_range(rng, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    near_ends = [end + step for end in (least, most - 99) for step in range(100)]
    x = np.array(near_ends * 2, dtype).reshape(4, -1)
    for known in x[0, ::3], x[1, 50:90], x[1, -1:], x[:2, ::7]:
        for invert in False, True:
            assert_matches(tn.isin(x, known, invert=invert), np.isin(x, known, invert=invert))


def test_isin_is_exact_across_signs():
    signed, unsigned = np.array([-1, 2**62, 2**62 + 1]), np.array([2**62 + 1, 2**64 - 1], "uint64")
    assert tn.isin(signed, unsigned).tolist() == [False, False, True]
    assert tn.isin(unsigned, signed).tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tn.sort([1, 2], 1), IndexError, "sort: axis 1"),
        (lambda: tn.sort(3), IndexError, "sort: axis -1"),
        (lambda: tn.searchsorted([[1]], 1), ValueError, r"one axis, got shape \(1, 1\)"),
        (lambda: tn.searchsorted([1], 1, "middle"), ValueError, "side must be"),
        (lambda: tn.searchsorted([1j], 1), TypeError, "must be real"),
        (lambda: tn.searchsorted([1, 2], 1, sorter=[0]), ValueError, "sorter has shape"),
        (lambda: tn.searchsorted([1, 2], 1, sorter=[0, 2]), IndexError, "out of bounds"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        host(call())  # A GPU reports a bad index when it is waited for.


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "bfloat16", "float32", "float64"])
def test_the_usual_nan_keeps_its_bits(dtype):
    x = rounded(np.array([2, np.nan, -1, np.nan]), dtype)
    assert tn.sort(x).tobytes() == x[[2, 0, 1, 3]].tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "complex128"])
def test_many_elements_among_a_few(rng, dtype):
    x = random_values(rng, (70, 71), dtype, True)
    for count in (1, 3, 12):
        known = rng.choice(x.ravel(), count)
        for invert in (False, True):
            assert_matches(tn.isin(x, known, invert=invert), np.isin(x, known, invert=invert))
