"""The special paths of the CPU engine: packed rows, repeated operands, wide loads, threads."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from raw_memory import any_bits, before_a_hole

import tensorn as tn

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


@pytest.mark.parametrize("cols", [1, 3, 16, 20, 63, 64, 255, 256, 5001])
def test_operands_repeated_along_rows_or_columns(cols, rng):
    rows = 40_000 // cols + 65
    x = rng.integers(-9, 9, (3, rows, cols)).astype("float32")
    for shape in (cols,), (3, 1, cols), (rows, 1), (3, rows, 1), (3, 1, 1):
        for dtype in "float32", "int8":
            y = rng.integers(-9, 9, shape).astype(dtype)
            assert_array_equal(tn.asarray(x) - y, x - y)
            chain = tn.fuse(lambda a, b: (b * 2 + 1) * a - b)
            assert_array_equal(chain(tn.asarray(x), tn.asarray(y)), (y * 2 + 1) * x - y)
            for axis in 1, 2:
                total = tn.fuse(lambda a, b, axis=axis: tn.sum(a * (b + 1), axis=axis))
                assert_array_equal(total(tn.asarray(x), tn.asarray(y)), (x * (y + 1)).sum(axis))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_short_axes_inside_a_long_one(dtype, rng, restore_threads):
    for _ in range(25):
        short = rng.integers(1, [4, 7, 22])[rng.integers(2) :]
        x = rng.integers(0, 9, (rng.integers(1, 4), rng.integers(100, 3000), *short)).astype(dtype)
        cuts = [slice(None), slice(None, None, -1), slice(1)]
        at = tuple(cuts[k] for k in rng.integers(3, size=x.ndim))
        t = tn.asarray(before_a_hole(x))
        tn.set_num_threads(int(rng.integers(1, 6)))
        assert_array_equal(tn.broadcast_to(t[at], x.shape).clone(), np.broadcast_to(x[at], x.shape))
        assert_array_equal(t + t[at], x + x[at])
        assert_array_equal(t[:, 1:].mT.clone(), x[:, 1:].mT)
        t[..., ::2] += t[at][..., ::2] * 2
        x[..., ::2] += x[at][..., ::2] * 2
        assert_array_equal(t, x)


def test_threads_shares_end_anywhere_in_a_tile(rng, restore_threads):
    for _ in range(40):
        slabs, rows = rng.integers(1, 4), int(2 ** rng.uniform(0, 13))
        x = rng.integers(0, 9, (slabs, rows, rng.integers(60_000, 90_000) // rows), np.int32)
        t, total = tn.asarray(before_a_hole(x)), tn.zeros(x.shape, "float32")
        tn.set_num_threads(int(rng.integers(2, 8)))
        for at in np.s_[:, :1], np.s_[..., :1], np.s_[..., ::-1]:
            total += t[at]  # An element that is visited twice is added twice.
        assert_array_equal(total, x[:, :1] + x[..., :1] + x[..., ::-1])
        assert_array_equal(t.mT.clone(), x.mT)
        for axis in range(3):
            assert_array_equal(t.sum(axis), x.sum(axis))
            assert_array_equal(t.argmax(axis), x.argmax(axis))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_every_count(dtype, rng):
    x = before_a_hole(any_bits(rng, 301, dtype))
    counts = np.arange(-3, 8 * x.itemsize + 3).astype(dtype)
    for shift in np.left_shift, np.right_shift:
        ours = getattr(tn, shift.__name__)
        for y in rng.choice(counts, x.size), *counts:
            assert_array_equal(ours(x, y), shift(x, y), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
def test_indices_of_their_own_for_short_rows(dtype, rng):
    for rows, cols, picks in (9001, 2, 2), (5003, 7, 16), (5003, 40, 3), (3, 5, 4):
        x = rng.integers(0, 99, (rows, cols)).astype(dtype)
        index = rng.integers(-cols, cols, (rows, picks))
        for view, at in (x, index), (x[:, ::-1], index[:, ::-1]), (np.asfortranarray(x), index):
            assert_array_equal(tn.take_along_axis(view, at, 1), np.take_along_axis(view, at, 1))
        t, values = tn.Tensor(x), rng.integers(0, 99, index.shape).astype(dtype)
        tn.put_along_axis(t, index, values, 1)
        np.put_along_axis(x, index, values, 1)
        assert_array_equal(t, x)
        index[-1, -1] = cols
        with pytest.raises(IndexError, match=f"{cols}"):
            tn.take_along_axis(x, index, 1)


def test_results_too_large_for_the_cache(rng):
    x = any_bits(rng, (2049, 2051), "int32")
    y = any_bits(rng, (2051, 2049), "int32")
    assert_array_equal(tn.asarray(x) + tn.asarray(y).T, x + y.T)
    assert_array_equal(tn.asarray(x) + x[0], x + x[0])
    x = np.tile(x[:, :2048], (2, 1))  # Some CPUs stream only from this size.
    assert_array_equal(tn.asarray(x) + x[0], x + x[0])
    f = x.astype("float32")[:, 1:]
    assert_array_equal(tn.fuse(lambda a: a * 3 + 1)(tn.asarray(f)), f * 3 + 1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", [np.add, np.subtract, np.multiply, np.divide])
def test_16_bit_arithmetic_rounds_once(op, dtype, rng):
    ours = getattr(tn, op.__name__)
    for n in 1, 7, 33, 70_001:
        x, y = (before_a_hole(any_bits(rng, n, dtype)) for _ in range(2))
        for a, b in (x, y), (x, 0.1), (0.1, y), (x, y[:1]), (x[::-1], y):
            with np.errstate(all="ignore"):
                want = op(np.float32(a), np.float32(b)).astype(dtype)
                assert_array_equal(np.float32(np.asarray(ours(a, b))), np.float32(want))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex64"])
def test_wide_loads_stay_inside_the_operand(dtype, rng):
    for rows, cols in (8, 1), (16, 3), (64, 2), (200, 3), (96, 4), (72, 5), (24, 17), (9, 130):
        x = before_a_hole(rng.integers(0, 99, (rows, cols)).astype(dtype))
        t = tn.asarray(x)
        assert_array_equal(t[:, -1].clone(), x[:, -1])
        for name in "sum", "max", "argmin":
            for axis in 0, 1, None:
                assert_array_equal(getattr(t, name)(axis), getattr(x, name)(axis))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_sums_and_quotients_over_the_whole_range(dtype, rng):
    info = np.iinfo(dtype)
    for x in any_bits(rng, (3, 20_001), dtype), np.full((3, 20_001), info.max, dtype):
        assert_array_equal(tn.sum(x, axis=1), x.sum(1))
    for shift in {0, 13, 14, 15, info.bits - 4} & set(range(info.bits)):
        x = np.append(any_bits(rng, 4000, dtype) >> shift, np.array([info.min] * 2, dtype))
        y = any_bits(rng, 4002, dtype) >> rng.integers(shift, info.bits, 4002).astype(dtype)
        y[-2:] = np.array([0, -1]).astype(dtype)
        with np.errstate(all="ignore"):
            assert_array_equal(tn.floor_divide(x, y), x // y)
            assert_array_equal(tn.remainder(x, y), x % y)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_sums_on_threads(dtype, rng):
    x = (rng.random((701, 303)) + 1j * rng.random((701, 303))).astype(dtype)
    for view in x, np.broadcast_to(x[:, :1], x.shape), np.broadcast_to(x[:1], x.shape):
        for axis in 0, 1, None:
            want = view.astype(np.clongdouble).sum(axis).astype(dtype)
            assert_allclose(tn.sum(view, axis=axis), want, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("place", [None, 0, 8191, 8192, 400_000, -1])
def test_any_and_all_find_a_lone_element(place):
    flags = np.zeros(1_000_003, np.uint8)
    if place is not None:
        flags[place] = 2  # Foreign memory may hold any nonzero byte for true.
    found = np.asarray(tn.any(flags.view(bool)))
    assert found.view(np.uint8) == (place is not None)
    assert bool(tn.all((flags ^ 2).view(bool))) == (place is None)
    assert int(tn.sum(flags.view(bool))) == (place is not None)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 31, 32, 127, 128])
def test_picking_short_rows(width, rng):
    for dtype in "uint8", "int32":
        x = any_bits(rng, (30_011, width), dtype)
        picks, mask = rng.integers(-len(x), len(x), 20_000), rng.random(x.shape) < 0.7
        for key in picks, mask[:, 0], mask, mask[::-1]:
            assert_array_equal(tn.asarray(x)[key], x[key])
        t, want = tn.Tensor(x), x.copy()
        t[picks] = want[picks] = x[:20_000]
        assert_array_equal(t, want)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.8, 0.995, 1])
def test_masks_of_every_density(dtype, share, rng):
    for n in 63, 64, 129, 70_001:
        x = before_a_hole(any_bits(rng, n, dtype))
        flags = (rng.random(n) < share) * rng.integers(1, 256, n, np.uint8)
        for mask in before_a_hole(flags).view(bool), flags.view(bool)[::-1]:
            chosen = mask.view(np.uint8) != 0
            assert np.asarray(tn.asarray(x)[mask]).tobytes() == x[chosen].tobytes()
            t, want = tn.Tensor(x), x.copy()
            t[mask] = want[chosen] = x[: chosen.sum()]
            assert np.asarray(t).tobytes() == want.tobytes()


@pytest.mark.parametrize("shape", [(300_000,), (900, 384), (40, 5000), (0,)])
def test_indices_are_checked_as_they_are_used(shape, rng):
    x, n = before_a_hole(any_bits(rng, shape, "int32")), shape[0]
    picks = before_a_hole(rng.integers(-n, n, 400) if n else np.zeros(400, np.int64))
    for view in x, x[::-1], x[..., ::2]:
        t, size = tn.asarray(view), len(view)
        inside = picks % size - size * (picks < 0) if size else picks[:0]
        assert_array_equal(t[inside], view[inside])
        for wrong in size, -size - 1, -(2**63), 2**63 - 1:
            with pytest.raises(IndexError, match=f"index {wrong} is out"):
                t[np.append(inside, wrong)]
            target = tn.Tensor(view)
            with pytest.raises(IndexError, match=f"index {wrong} is out"):
                target[np.append(inside, wrong)] = 0
            assert_array_equal(target, view)


def test_a_tensor_that_indexes_itself_is_read_before_it_is_written(rng):
    want = rng.permutation(5000)
    t = tn.Tensor(want)
    t[t] = want[want.copy()] = np.arange(5000)
    assert_array_equal(t, want)


def test_the_first_wrong_index_of_many_is_named():
    for dtype in "int32", "int64":
        picks = np.zeros(100_000, dtype)
        picks[[49_000, 50_001]] = -11, 77
        with pytest.raises(IndexError, match="-11"):
            tn.zeros(10)[picks]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_take_along_axis_broadcasts_both_ways(rng, dtype):
    for _ in range(60):
        shape = rng.choice([1, 2, 5, 40], rng.integers(1, 4))
        axis = rng.integers(len(shape))
        x = any_bits(rng, tuple(np.where(rng.random(len(shape)) < 0.2, 1, shape)[::-1]), dtype).T
        shape[axis] = rng.choice([0, 1, 7, 90])
        wanted = np.where(rng.random(len(shape)) < 0.2, 1, shape)
        index = rng.integers(-x.shape[axis], x.shape[axis], wanted)
        got, want = tn.take_along_axis(x, index, axis), np.take_along_axis(x, index, axis)
        assert (got.shape, np.asarray(got).tobytes()) == (want.shape, want.tobytes())
    with pytest.raises(IndexError, match="3"):
        tn.take_along_axis(tn.zeros((2, 3)), [[0], [3]], 1)
    with pytest.raises(IndexError, match="broadcast"):
        tn.take_along_axis(tn.zeros((2, 3)), [[0], [1], [2]], 1)


@pytest.mark.parametrize("shape", [(8, 100_000), (3, 9000), (70, 20_000), (40_000, 30)])
def test_any_and_all_stop_only_when_every_result_is_decided(rng, shape):
    for axis in 0, 1:
        x = rng.random(shape) < 0.5
        lines = np.moveaxis(x, axis, -1)
        lines[[0, -1]] = False
        lines[-1, -1] = True
        assert_array_equal(tn.asarray(x).any(axis), x.any(axis))
        assert_array_equal(tn.asarray(~x).all(axis), (~x).all(axis))


def test_copies_to_a_place_just_further_into_its_page(rng):
    x = any_bits(rng, (20_000,), "uint8")
    for shift in 1, 4, 31, 63, 64, 4095:
        for length in 1025, 1280, 5003:
            t, want = tn.asarray(x, copy=True), x.copy()
            for array in t, want:
                array[8195 + shift :][:length] = array[3:][:length]
            assert_array_equal(t, want)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "complex128"])
def test_whole_vectors_of_every_kind_of_length(rng, dtype):
    for length in 1, 511, 513, 2049, 8193, 16_384, 16_385, 32_769, 140_001, 1_100_003:
        for step in 1, -3:
            x = rng.integers(0, 2, length * abs(step)).astype(dtype)[::step]
            x[[0, -1]] = 3, 5
            t, wide = tn.asarray(x), np.promote_types(dtype, "int64")
            assert t.sum(dtype=wide).item() == x.sum(dtype=wide)
            assert (t.max().item(), t.min().item()) == (x.max(), x.min())
            np.testing.assert_allclose(t.mean().item(), x.sum(dtype=wide) / length, 1e-3)


@pytest.mark.parametrize("count", [2, 3, 16, 17])
def test_a_few_columns_of_many_rows(count, rng):
    for shape in (15, 9), (16, 9), (40_001, 5), (3, 300, 40):
        x = rng.integers(0, 100, shape).astype(rng.choice(["uint8", "float32", "complex128"]))
        i = rng.integers(-shape[-1], shape[-1], count)
        assert_array_equal(tn.asarray(x)[..., i], x[..., i])
        assert_array_equal(tn.asarray(x)[..., ::-2, i], x[..., ::-2, i])
        t, values = tn.array(x), rng.integers(0, 100, (*shape[:-1], count))
        t[..., i] = x[..., i] = values
        assert_array_equal(t, x)
        i[-1] = shape[-1]
        with pytest.raises(IndexError, match=f"index {shape[-1]} is out of bounds"):
            t[..., i]
        with pytest.raises(IndexError, match=f"index {shape[-1]} is out of bounds"):
            t[..., i] = 0
        assert_array_equal(t, x)


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (7, 4), (4, 7), (2, 15), (15, 2)])
def test_stacks_of_tiny_transposes(shape, rng):
    for dtype in "uint8", "float32", "float64":
        x = rng.integers(0, 100, (2, 5003, *shape)).astype(dtype)[:, 1:]
        assert_array_equal(tn.asarray(x).mT.copy(), x.mT)
        assert_array_equal(tn.asarray(x).mT * x.mT.copy(), x.mT * x.mT)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
@pytest.mark.parametrize("shape", [(40_001, 3), (3, 301, 65, 4)])
def test_arithmetic_on_columns(shape, name, dtype, rng):
    x = rng.standard_normal(shape).astype(dtype)
    for code in (
        "f(t[..., 0], t[..., 1])",
        "f(t[..., 1:, 2], t[..., :0:-1, 0])",
        "f(t[..., 1], t[..., 1])",
        "f(t[..., 0], t[..., 1], out=t[..., 0])",
        "f(t[..., 1:, 0], t[..., :-1, 0], out=t[..., 1:, 0])",
        "f(0.3, t[..., 1], out=t[..., ::-1, 2])",
        "f(t[..., 1], t[..., :1, 0], out=t[..., 1])",
        "f(t[..., 1], t[..., 0].astype('float32'), out=t[..., 1])",
    ):
        ours, theirs = tn.array(x), x.copy()
        got = eval(code, {"f": getattr(tn, name), "t": ours})
        assert_array_equal(got, eval(code, {"f": getattr(np, name), "t": theirs}))
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_results_that_run_backwards(dtype, rng):
    x = rng.integers(-9, 9, (3, 70, 501)).astype(dtype)
    for key in np.s_[::-1], np.s_[..., ::-1], np.s_[::-1, ::-2, ::-1], np.s_[:, ::-1, ::-3]:
        t, want = tn.array(x), x.copy()
        for xp, target in (tn, t), (np, want):
            target[key] *= target[key] + target[0, 0, : target[key].shape[-1]]
            xp.negative(target[key], out=target[key][::-1, ::-1])
        assert_array_equal(t, want)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_norms_of_complex_numbers(dtype, rng):
    for shape in (7,), (70_001,), (33, 1001), (1001, 3):
        x = (rng.standard_normal((*shape, 2)) @ [1e25, 1e25j]).astype(dtype)
        for axis in None, 0, -1:
            want = np.linalg.norm(x.astype("complex128"), axis=axis)
            got = tn.linalg.norm(tn.asarray(x), axis=axis)
            assert_allclose(got, want, 50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["exp", "sign", "reciprocal"])
def test_rare_complex_numbers_among_ordinary_ones(name, dtype, rng):
    info = np.finfo(dtype)
    rare = [0, -0.0, np.inf, -np.inf, np.nan, 1e6, np.log(info.max) + 0.2, np.log(info.tiny) - 3]
    parts = (rng.standard_normal((1001, 2)) * 9).astype(info.dtype)
    parts.flat[rng.integers(0, parts.size, 300)] = rng.choice(rare, 300)
    x = parts.view(dtype)[:, 0]
    got = getattr(tn, name)(t := tn.array(x), out=t).numpy()
    assert_array_equal(got, [getattr(tn, name)(x[i : i + 1]).item() for i in range(x.size)])
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype("clongdouble")).astype(dtype)
    agreed = np.isfinite(x) & (x != 0) | (name == "exp")
    for ours, theirs in (got.real, want.real), (got.imag, want.imag):
        assert_allclose(ours[agreed], theirs[agreed], 4 * info.eps, info.tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [64, 65, 80, 97, 40_003])
def test_arithmetic_on_operands_with_gaps(rng, dtype, length):
    for steps in itertools.product(range(1, 6), repeat=2):
        a, b = (
            before_a_hole(rng.standard_normal((length - 1) * step + 1).astype(dtype))[::step]
            for step in steps
        )
        for name in "add", "subtract", "multiply", "divide":
            got = getattr(tn, name)(tn.asarray(a), tn.asarray(b))
            assert_array_equal(got, getattr(np, name)(a, b))
