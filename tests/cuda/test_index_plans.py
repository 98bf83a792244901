"""Indexing on a GPU: bad indices, repeats, masks of several tiles, and wide moves."""

import double
import numpy as np
import pytest
from support import BY_ITEMSIZE, assert_matches, random_values, tensor

import tensorn as tn

LEAST, GREATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def assert_reported(words):
    with pytest.raises(IndexError, match=words):
        tn.cuda.synchronize()
    tn.cuda.synchronize()  # Once.


@pytest.mark.parametrize("bad", [5, -6, 2**40, LEAST, GREATEST])
def test_a_bad_index_gathers_zeros_and_scatters_nothing(bad):
    x = np.arange(1.0, 41).reshape(2, 5, 4)
    t, index = tensor(x), tensor(np.array([4, bad, -5]))
    got = t[:, index]
    assert_reported(f"index {bad} is out of bounds for axis 1 with size 5")
    assert_matches(got, x[:, [4, 0, 0]] * [[1], [0], [1]])
    t[:, index] = -t[:, :3]
    assert_reported(f"index {bad} ")
    x[:, [4, 0]] = -x[:, [0, 2]]
    assert_matches(t, x)


def test_a_bad_offset_survives_any_sum():
    good, bad = tensor(np.array([0, 1])), tensor(np.array([0, 7]))
    x = np.arange(1.0, 5).reshape(2, 2)
    for view in x, x[::-1, ::-1]:
        got = tensor(view)[good, bad]
        assert_reported("index 7 .* axis 1")
        assert_matches(got, [view[0, 0], 0])
    got = tn.ones((1,) * 32, device="cuda")[(bad,) * 32]
    assert_reported("axis 0")  # The first is kept.
    assert_matches(got, [1.0, 0])


def test_an_empty_axis_has_no_good_index():
    got = tn.ones((0, 2), device="cuda")[tensor(np.zeros(100, int))]
    assert_reported("index 0 .* size 0")
    assert_matches(got, np.zeros((100, 2)))


def test_indices_on_the_host_are_checked_at_once():
    x = np.arange(12.0).reshape(3, 4)
    t = tensor(x)
    with pytest.raises(IndexError, match=r"index 3 is out of bounds for axis 0 with size 3$"):
        t[[0, 3]] = -1
    assert_matches(t, x)
    rows, columns = np.array([True, False, True]), np.array([3, -1])
    assert_matches(t[rows, tensor(columns)], x[rows, columns])
    assert_matches(t[tensor(rows), tn.asarray(columns)], x[rows, columns])
    assert_matches(t[[]], x[[]])
    with pytest.raises(ValueError, match="cuda:0"):
        tn.asarray(x)[tensor(columns)]


@pytest.mark.parametrize("places", [1, 7, 3000])
def test_the_last_of_repeated_positions_is_kept(places, rng):
    x, index = np.zeros((2, places)), rng.integers(-places, places, (30, 100))
    t = tensor(x)
    for shape in (2, 30, 100), (30, 1), (2, 1, 1):
        values = rng.standard_normal(shape)
        t[:, tensor(index)] = tensor(values)
        for i, j in np.ndindex(index.shape):
            x[:, index[i, j]] = np.broadcast_to(values, (2, 30, 100))[:, i, j]
        assert_matches(t, x)


@pytest.mark.parametrize("density", [0.002, 0.5, 1])
@pytest.mark.parametrize("shape", [(31,), (512,), (513,), (3, 41, 43)])
def test_masks_across_tiles(shape, density, rng):
    x, mask = rng.standard_normal(shape)[::-1], (rng.random(shape[::-1]) < density).T
    t = tensor(x)
    assert_matches(t[tensor(mask)], x[mask])
    values = rng.standard_normal(mask.sum())
    t[tensor(mask)], x[mask] = tensor(values), values
    assert_matches(t, x)


@pytest.mark.parametrize("dtype", [*BY_ITEMSIZE, "complex64"])
def test_rows_move_at_any_alignment(dtype, rng):
    x, index = random_values(rng, (18, 33), dtype), rng.permutation(18)
    t = tensor(x)
    assert_matches(t[tensor(index), :32], x[index, :32])
    t[tensor(index), 1:], x[index, 1:] = t[:, :32], x[:, :32].copy()
    assert_matches(t, x)


@pytest.mark.needs_double
def test_indexing_by_integers_does_not_wait():
    t, index = tn.ones(9, device="cuda"), tn.zeros(4, dtype="int64", device="cuda")
    with double.counting() as counts:
        t[index] = t[index]
    assert counts["synchronizations"] == 0


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64", "complex128"])
def test_one_value_goes_through_a_mask_without_a_wait(dtype):
    x = np.arange(60).reshape(3, 4, 5).astype(dtype)
    mask = np.arange(60).reshape(x.shape) % 7 < 3
    keys = [
        (mask,),
        (mask[:, :, 0],),
        (..., mask[0, 0]),
        (1, None, slice(None, None, -2), mask[0, 1]),
        (mask[:, 0, 0], slice(1, 3), -1),
        (np.array(True),),
        (0, 0, 0, np.array(False)),
    ]
    for key in keys:
        t, expected = tensor(x.copy()), x.copy()
        placed = tuple(tensor(each) if isinstance(each, np.ndarray) else each for each in key)
        with tn.cuda.Graph() as graph:  # It refuses to wait.
            t[placed] = True
            t[placed] = t[0, :1, 0]
        graph.replay()
        expected[key] = True
        expected[key] = expected[0, 0, 0]
        assert_matches(t, expected)
    with pytest.raises(IndexError, match="does not match"):
        t[tensor(mask[0])] = True
    with pytest.raises(ValueError, match="read-only"):
        tn.broadcast_to(t[0], x.shape)[tensor(mask)] = True
