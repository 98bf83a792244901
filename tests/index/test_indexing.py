"""Reading and writing through every form of NumPy index."""

import math
from typing import Any

import numpy as np
import pytest
from gradient_support import check_gradient
from numpy.random import Generator
from on_device import tn
from support import (
    BY_ITEMSIZE,
    DTYPES,
    INTEGERS,
    ON_DOUBLE,
    Array,
    Shape,
    assert_matches,
    broadcastable_shape,
    described,
    few,
    may_share,
    memory_of,
    pick,
    random_array,
    random_layout,
    random_shape,
    random_values,
    tensor,
    widened,
    written,
)

from tensorn._core.primitives.index import scatter_add
from tensorn._layers.index_add import index_add

pytestmark = pytest.mark.any_device

Key = tuple[Any, ...]


def random_slice(rng: Generator, n: int) -> slice:
    start, stop = (None if rng.random() < 0.6 else int(rng.integers(-n - 2, n + 3)) for _ in "ab")
    return slice(start, stop, pick(rng, (None, None, 1, 2, 3, -1, -2)))


def random_key(rng: Generator, shape: Shape, advanced: bool) -> Key:
    """One entry for each axis or run of axes, some of which an ellipsis or the end then covers."""
    common = pick(rng, ((), (0,), (1,), (4,), (4,), (2, 3), (3, 1, 2)))
    kinds = ["slice", "slice", "integer"] + ["array", "array"] * advanced
    mask_at = rng.integers(len(shape) + 1) if advanced and rng.random() < 0.4 else -1
    key: list[Any] = []
    axis = 0
    while axis < len(shape):
        n, kind = shape[axis], pick(rng, kinds) if shape[axis] else "slice"
        if axis == mask_at:
            covered = shape[axis : axis + rng.integers(1, 4)]
            key.append(random_layout(rng, rng.random(covered) < 0.5))
            axis += len(covered) - 1
        elif kind == "slice":
            key.append(random_slice(rng, n))
        elif kind == "integer":
            key.append(int(rng.integers(-n, n)))
        else:
            dtype = pick(rng, ["int64"] * 4 + INTEGERS)
            sizes = broadcastable_shape(rng, common) if mask_at < 0 else (1,) * len(common)
            key.append(random_layout(rng, rng.integers(-n * (dtype[0] == "i"), n, sizes, dtype)))
        axis += 1
    start, stop = sorted(rng.integers(0, len(key) + 1, 2))
    if rng.random() < 0.3:
        key[start:stop] = [...]
    elif rng.random() < 0.3:
        del key[stop:]
    while rng.random() < 0.25:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def respelled(rng: Generator, key: Key) -> Any:
    """The same index, with its arrays as tensors, arrays or lists."""

    def entry(x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        return x.tolist() if x.size and rng.random() < 0.2 else pick(rng, (x, tensor(x)))

    return entry(key[0]) if len(key) == 1 and rng.random() < 0.5 else tuple(map(entry, key))


def check_write(rng: Generator, x: Array, key: Any, ours: Any, dtype: str) -> None:
    target, want = random_layout(rng, x), x.copy()
    value = random_array(rng, broadcastable_shape(rng, np.shape(x[key])), dtype)
    want[key] = np.ascontiguousarray(value).reshape(value.shape)
    t = tensor(target, dtype)
    t[ours] = tensor(value, dtype)
    assert_matches(t, want, dtype)
    written(target, t)[...] = 0
    assert not memory_of(target).astype(bool).any()


@pytest.mark.parametrize("advanced", [False, True], ids=["basic", "advanced"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_random_keys(rng: Generator, dtype: str, advanced: bool) -> None:
    for _ in few(range(120 if dtype in BY_ITEMSIZE else 15), 2):
        x = random_array(rng, random_shape(rng, min_ndim=advanced), dtype)
        key = random_key(rng, x.shape, advanced)
        ours = respelled(rng, key)
        with described(x, key):
            t = tensor(x, dtype)
            got, want = t[ours], x[key]
            assert_matches(got, want, dtype)
            if any(isinstance(entry, np.ndarray) and entry.ndim for entry in key):
                assert got.writable and not may_share(got, t)
            elif not advanced and got.size and isinstance(want, np.ndarray):
                assert may_share(got, t)
                assert got.writable == t.writable
            check_write(rng, x, key, ours, dtype)


KEYS = [
    (),
    ...,
    None,
    True,
    False,
    np.True_,
    (True, 0),
    (0, False, slice(None), True),
    ([0, 1], True),
    [],
    ([], []),
    (slice(None), []),
    [True, False, True],
    [[0, 1], [2, 0]],
    ((0, 1), (2, 3)),
    range(2),
    np.int8(-1),
    np.array(1),
    (0, slice(None), [1, 2]),
    ([0, 2], ..., [1, 2], [0, 4]),
    ([0, 2], None, [1, 2]),
    ([True, False, True], [0, 3]),
    ([True, False, True], slice(None), [False, True, False, False, True]),
    np.ix_([0, 2], [1, 3], [4]),
    slice(-(10**30), 10**30),
    slice(None, None, 10**30),
    slice(None, None, -(2**63)),
    slice(np.int64(1), np.uint8(3)),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split()))
def test_unusual_keys(rng: Generator, key: Any) -> None:
    x = random_array(rng, (3, 4, 5), "float32")
    assert_matches(tensor(x)[key], x[key])
    check_write(rng, x, key, key, "float32")


@pytest.mark.parametrize("dtype", BY_ITEMSIZE)
def test_large_gathers_and_masks(rng: Generator, dtype: str) -> None:
    x = random_array(rng, (601, 403), dtype)
    rows, columns = rng.integers(-601, 601, 900), rng.integers(0, 403, 900)
    masks = rng.random(x.shape) < 0.5, rng.random(601) < 0.5
    for key in (rows, (..., columns), (rows, columns), (rows[:300, None], columns), *masks):
        with described(x, key):
            assert_matches(tensor(x)[key], x[key])
            check_write(rng, x, key, key, dtype)


@pytest.mark.parametrize("dtype", BY_ITEMSIZE)
def test_masks_with_long_runs(rng: Generator, dtype: str) -> None:
    x = random_values(rng, (301, 403), dtype)
    mask = np.repeat(rng.random(2000) < 0.7, rng.integers(1, 200, 2000))[: x.size]
    for key in (mask.reshape(x.shape), mask.reshape(x.shape[::-1]).T):
        assert_matches(tensor(x)[key], x[key])
        for value in (1, x[0, :1], x[key][::-1].copy()):
            want, t = x.copy(), tensor(x.copy())
            want[key] = t[key] = value
            assert_matches(t, want)
        with pytest.raises(ValueError):
            t[key] = x[0, :2]
        assert_matches(t, want)


def test_the_last_write_to_a_repeated_position_stays() -> None:
    t = tn.zeros(3, dtype=tn.int64)
    t[tn.arange(600_000) % 3] = tn.arange(600_000)
    assert t.tolist() == [599_997, 599_998, 599_999]
    t.zero_()[[0, 0, 1]] += 1
    assert t.tolist() == [1, 1, 0]


def laid_out(rng: Generator, x: Array) -> Array:
    return pick(rng, [np.array, np.asfortranarray, lambda a: random_layout(rng, a)])(x)


@pytest.mark.cpu_only
@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(9000, 3), (700, 150), (30, 5000), (40, 50, 130)])
def test_threads_keep_the_last_of_repeated_writes(rng: Generator, shape: Shape, dtype: str) -> None:
    for threads in (1, 2, 3, 7) * 3:
        tn.set_num_threads(threads)
        x, axis = laid_out(rng, random_values(rng, shape, dtype)), rng.integers(len(shape))
        picks = rng.integers(-shape[axis], shape[axis], shape[axis] + 2)
        lead = (slice(None),) * axis
        key = (*lead, picks.astype(pick(rng, ["int64", "int64", "int32"])))
        full = x[key].shape
        values = laid_out(rng, random_values(rng, pick(rng, [full, full, (), full[-1:]]), dtype))
        want = x.copy()
        for k, place in enumerate(picks):
            want[(*lead, place)] = np.broadcast_to(values, full)[(*lead, k)]
        with described(x, axis, values, threads):
            t = tensor(x)
            t[key] = tensor(values)
            assert_matches(t, want)
            with pytest.raises(IndexError):
                t[(*lead, np.append(picks, shape[axis]))] = 1
            assert_matches(t, want)


@pytest.mark.parametrize("dtype", BY_ITEMSIZE)
def test_masks_write_to_any_layout(rng: Generator, dtype: str) -> None:
    for _ in few(range(20)):
        shape = pick(rng, [(301, 203), (3000, 5), (7, 1, 90), (900, 1), (4, 70, 3)])
        x = laid_out(rng, random_values(rng, (*shape[:-1], shape[-1] + 2), dtype))
        columns = (..., pick(rng, [slice(2, None), slice(None), slice(None, None, -1)]))
        mask = laid_out(rng, rng.random(x[columns].shape) < pick(rng, [0.1, 0.99]))
        value = pick(rng, [1, random_values(rng, (mask.sum(),), dtype)])
        with described(x, columns, mask):
            t, want = tensor(x), x.copy()
            t[columns][mask] = want[columns][mask] = value
            assert_matches(t, want)


@pytest.mark.parametrize("key", [1, (1, slice(None)), [1], [False, True]], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "complex64"])
def test_assigned_values_are_broadcast_and_cast(key: Any, dtype: str) -> None:
    for value in (True, 3, -2.75, [1, 0, 2], [[[0.5, 1.5, 2.5]]], np.float64(4.5), np.ones((1, 3))):
        if np.ndim(value) > 1 and isinstance(value, list):
            value = np.array(value)
        want, t = np.zeros((2, 3), dtype), tn.zeros((2, 3), dtype=dtype)
        with described(value):
            want[key] = t[key] = value
            assert_matches(t, want)


def test_a_full_index_gives_a_tensor_that_acts_as_a_number() -> None:
    t = tn.asarray([[2, 0], [-1, 7]])
    assert isinstance(t[0, 0], tn.Tensor) and t[0, 0].shape == ()
    assert (int(t[1, 1]), float(t[1, 0]), complex(t[0, 0]), bool(t[0, 1])) == (7, -1.0, 2, False)
    assert "abc"[t[0, 0]] == "c" and t[t[0, 1], : t[0, 0]].tolist() == [2, 0]
    assert (f"{t[1, 1]:03d}", f"{(t / 4)[1, 1]:.1f}", f"{t[1, 1]}") == ("007", "1.8", "7")


def test_iteration_length_and_membership(rng: Generator) -> None:
    x = random_values(rng, (4, 3), "int32")
    t = tensor(x)
    assert len(t) == 4
    assert [row.tolist() for row in t] == x.tolist()
    assert [row.tolist() for row in reversed(t)] == x[::-1].tolist()
    assert int(x[2, 1]) in t and 100 not in t


def test_an_empty_mask_fits_an_axis_of_any_size() -> None:
    x, mask = np.ones((2, 3)), np.zeros((0, 3), bool)
    assert_matches(tn.asarray(x)[mask], x[mask])


def test_integers_are_assigned_by_value() -> None:
    t, labels = tn.zeros(3, "uint64"), tn.asarray([5, -1])
    t[:] = [0, 1, 2**63 + 1]
    t[0], t[1] = np.int64(3), labels[0]
    assert t.tolist() == [3, 5, 2**63 + 1]
    with pytest.raises(OverflowError):
        t[0] = -1


def test_a_0_d_tensor_rounds_as_its_number_does() -> None:
    for number in (-1.5, 2**60 + 1):
        for rounding in (math.trunc, math.floor, math.ceil):
            assert rounding(tn.asarray(number)) == rounding(number)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_add_has_the_bits_of_add_at(rng: Generator, dtype: str) -> None:
    for _ in few(range(60 if dtype in BY_ITEMSIZE else 10)):
        x = random_array(rng, random_shape(rng, min_ndim=1), dtype)
        key = random_key(rng, x.shape, rng.random() < 0.9)
        target, want = random_layout(rng, x), widened(x).copy()
        value = random_array(rng, broadcastable_shape(rng, np.shape(x[key])), dtype)
        with described(x, key, value):
            np.add.at(want, key, np.broadcast_to(widened(value), np.shape(x[key])).copy())
            t = tensor(target, dtype)
            scatter_add(t, respelled(rng, key), tensor(value, dtype))
            assert_matches(t, want, dtype)
            written(target, t)[...] = 0
            assert not memory_of(target).astype(bool).any()


@pytest.mark.once
@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("shape", "axis"), [((40, 600), 0), ((2, 30, 70), 1), ((50, 9), 1)])
def test_index_add_of_many_rows(rng: Generator, dtype: str, shape: Shape, axis: int) -> None:
    index = rng.integers(shape[axis], size=20 if ON_DOUBLE else 700)
    x = random_values(rng, shape, dtype)
    source = random_values(rng, np.take(x, index, axis).shape, dtype)
    want, t = widened(x).copy(), tensor(x)
    np.add.at(want, (slice(None),) * axis + (index,), widened(source) * np.float32(-0.3))
    assert_matches(index_add(t, axis, index, tensor(source), alpha=-0.3), want, dtype)
    assert_matches(t, x, dtype)
    assert index_add(t, axis, index, source, alpha=-0.3, out=t) is t
    assert_matches(t, want, dtype)


@pytest.mark.parametrize("place", [0, 63, 64, 130, 199])
def test_one_negative_or_wrong_index_among_many(rng: Generator, place: int) -> None:
    x, index = rng.standard_normal(50), rng.integers(50, size=200)
    index[place], t = -50, tensor(x.copy())
    assert_matches(
        index_add(t, 0, index, tn.ones(200)), x + np.bincount(index % 50, None, 50), rtol=1e-12
    )
    for wrong in (50, -51, 2**63 - 1, -(2**63)):
        index[place] = wrong
        with pytest.raises(IndexError, match="out of bounds"):
            t[index] = 0
        with pytest.raises(IndexError, match="out of bounds"):
            index_add(t, 0, index, tn.ones(200), out=t)
    assert_matches(t, x)


@pytest.mark.once
def test_index_add_scales_a_narrow_source_in_the_wider_dtype() -> None:
    for dtype, narrow, alpha in ("int32", "int8", 2), ("int32", "uint8", -1), ("f8", "f4", 0.001):
        got = index_add(tn.zeros(2, dtype), 0, [1], tn.asarray([100], narrow), alpha=alpha)
        assert got.tolist() == [0, 100 * alpha]
    with pytest.raises(TypeError, match="index_add: the index must be integers, not a mask"):
        index_add(tn.zeros(2), 0, [True, False], tn.ones(2))


@pytest.mark.once
def test_scatter_add_of_numbers_and_of_its_own_elements() -> None:
    t = tn.zeros(3, dtype=tn.uint8)
    scatter_add(t, [0, 2, 2, -1], 1)
    scatter_add(t, [1, 0, 1], t)
    assert t.tolist() == [1, 4, 3]
    with pytest.raises(TypeError, match="same_kind"):
        scatter_add(t, [0], 0.5)
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        scatter_add(t, [0, 3], 1)
    with pytest.raises(ValueError, match=r"index_add: source has shape \(3,\)"):
        index_add(t, 0, [0, 1], t)
    with pytest.raises(IndexError, match="out of bounds"):
        index_add(t + 1, 0, [0, 3], t[:2], out=t)
    assert t.tolist() == [1, 4, 3]


@pytest.mark.once
@pytest.mark.skipif(ON_DOUBLE, reason="it would compile many kernels of other families")
def test_gradients_of_scatter_add(rng: Generator) -> None:
    def f(x: Any, rows: Any, one: Any) -> Any:
        y = index_add(x, 0, [2, 0, 2], rows, alpha=2)
        scatter_add(y[:, 1:], ([0, 0, 1], [1, 1, 0]), one)
        scatter_add(y, 1, one)
        return y * y * x[1, 2]

    arrays = [rng.standard_normal(shape) for shape in ((4, 3), (3, 3), (1,))]
    check_gradient(f, *arrays, rng=rng, order=2)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex128"])
def test_picking_along_an_axis_whose_runs_lie_across_the_result(rng, dtype):
    for shape in (300, 70), (17, 2, 150), (3, 40, 17):
        for _ in range(4):
            x = random_array(rng, shape, dtype).copy(order="F")
            picks = rng.integers(-shape[-1], shape[-1], pick(rng, [(17,), (130,), (2, 65)]))
            key = (..., pick(rng, [picks, picks.astype("int32"), rng.random(shape[-1]) < 0.7]))
            t, values = tn.array(x.T).T, random_array(rng, x[key].shape, dtype)
            with described(x, key[1], values):
                assert_matches(t[key], x[key])
                t[key] = x[key] = np.ascontiguousarray(values)
                assert_matches(t, x)
                with pytest.raises(IndexError):
                    t[..., np.append(picks, shape[-1])]


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_picking_whole_matrices_in_any_layout(rng, dtype):
    for _ in range(30):
        shape = pick(rng, [(5, 40, 3), (4, 9, 8, 2), (6, 3, 2, 33)])
        x = random_layout(rng, random_array(rng, shape, dtype))
        key = pick(
            rng, [rng.integers(-4, 4, 7), rng.random(shape[0]) < 0.5, rng.integers(4, size=(2, 1))]
        )
        t, want = tensor(x), np.array(x)
        values = random_array(
            rng, pick(rng, [(), (shape[-1],), (shape[-2], 1), x[key].shape]), dtype
        )
        with described(x, key, values):
            assert_matches(t[key], want[key])
            t[key] = want[key] = np.array(values, order="C")
            assert_matches(t, want)
