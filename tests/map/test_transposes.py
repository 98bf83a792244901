"""Copies and joins that turn a few planes into short rows, and back."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from raw_memory import before_a_hole

import tensorn as tn

every_width = pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
COUNTS = [*range(2, 20), 31, 33, 63, 65]
LENGTHS = [1, 15, 33, 64, 67, 128, 131, 145, 700]


def numbers(rng, shape, dtype):
    return rng.integers(1, 256, shape).astype(dtype)


@every_width
def test_thin_matrices_touch_nothing_beyond_their_elements(dtype, rng):
    for count, length in itertools.product(COUNTS, LENGTHS):
        for shape in (count, length), (length, count):
            x = numbers(rng, shape, dtype)
            source, target = (
                tn.asarray(before_a_hole(each)) for each in (x, np.zeros(x.T.shape, dtype))
            )
            target[...] = source.T
            assert_array_equal(target, x.T)


@every_width
def test_thin_matrices_with_gaps(dtype, rng):
    for count in COUNTS:
        for shape in (count + 1, 300), (300, count + 1):
            x = numbers(rng, shape, dtype)
            for key in np.s_[1:, :-1], np.s_[:-1], np.s_[:, 1:], np.s_[::-1], np.s_[:, ::-1]:
                want, got = np.zeros(x.T.shape, dtype), tn.zeros(x.T.shape, dtype)
                want[key], got[key] = x.T[key], tn.asarray(x).T[key]
                assert_array_equal(got, want)
                assert_array_equal(tn.asarray(x).T[key] + 1, x.T[key] + 1)


@every_width
@pytest.mark.parametrize("shape", [(3, 301, 203), (203, 301, 3), (2, 40, 130, 5), (4, 70, 1, 90)])
def test_images_in_every_order(shape, dtype, rng):
    x = numbers(rng, shape, dtype)
    for order in itertools.permutations(range(x.ndim)):
        assert_array_equal(tn.asarray(x).transpose(order).copy(), x.transpose(order))
        got = tn.zeros(x.transpose(order).shape, dtype)
        got.transpose(np.argsort(order).tolist())[::-1] = tn.asarray(x)
        assert_array_equal(got, x[::-1].transpose(order))


@every_width
def test_planes_stacked_last(dtype, rng):
    for count, length in [*itertools.product(COUNTS, LENGTHS), (3, 100_003), (37, 9001)]:
        planes = [before_a_hole(numbers(rng, length, dtype)) for _ in range(min(count, 5))]
        planes = [planes[k] for k in rng.integers(len(planes), size=count)]
        out = tn.asarray(before_a_hole(np.zeros((length, count), dtype)))
        assert_array_equal(tn.stack(planes, -1, out=out), np.stack(planes, -1))


def test_joins_that_only_look_interleaved(rng):
    a, b = numbers(rng, (2, 200, 1), "uint8")
    for parts in [a, b], [a, b[:, :0], np.hstack([a, b])], [a, b[::-1]], [a, b.astype("int16")]:
        assert_array_equal(tn.concat([*map(tn.asarray, parts)], 1), np.concatenate(parts, 1))
        assert_array_equal(tn.dstack(parts[:1] * 3), np.dstack(parts[:1] * 3))
    t = tn.array(np.stack([a, b]))
    tn.stack([t[0], t[1]], 1, out=t.reshape(200, 2, 1))
    assert_array_equal(t.reshape(200, 2, 1), np.stack([a, b], 1))


@every_width
def test_strided_planes_stacked_last(dtype, rng):
    x = numbers(rng, (2, 1, 1501, 5), dtype)
    for code in (
        "[x[..., 2], x[..., 1], x[..., 0]]",
        "[x[..., k % 5] for k in range(19)]",
        "[x[::-1, :, ::-1, 1], xp.broadcast_to(x[0, 0, 0, 0], (2, 1, 1501)), x[..., 0] + 1]",
        "[x[:, :, 1:, 0], x[:, :, :-1, 4]]",
        "[x[..., 0].T, x[..., 1].T]",
    ):
        got, want = (xp.stack(eval(code, {"xp": xp, "x": xp.asarray(x)}), -1) for xp in (tn, np))
        assert_array_equal(got, want)


@every_width
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 8, 9, 16, 17])
def test_pixels_rearranged(channels, dtype, rng):
    for length in 64, 79, 1000:
        x = before_a_hole(numbers(rng, (length, channels), dtype))
        views = [x[:, ::-1], x[:, 1:], x[:, :2], x[:, ::2], np.broadcast_to(x[:, -1:], x.shape)]
        views.append(np.broadcast_to(x.reshape(-1, 1)[-length:], x.shape))
        views.append(np.lib.stride_tricks.sliding_window_view(x.reshape(-1), channels))
        for view, step in itertools.product([x, *views], [1, -1, 2, -3]):
            source, want = tn.asarray(view)[::step], view[::step]
            target = tn.asarray(before_a_hole(np.zeros(want.shape, dtype)))
            target[...] = source
            assert_array_equal(target, want)
            picks = rng.integers(-want.shape[1], want.shape[1], rng.integers(1, 6))
            assert_array_equal(source[:, picks], want[:, picks])
        with pytest.raises(IndexError, match="out of bounds"):
            tn.asarray(x)[:, [0, channels]]
