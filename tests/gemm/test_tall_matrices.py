"""Matrices that are tall enough to be condensed before they are factored, against NumPy."""

import math

import numpy as np
import pytest

import tensorn as tn

DTYPES = ["float32", "float64"]


def assert_close(got, want, roundings=100):
    got = np.asarray(got)
    assert got.shape == want.shape
    assert abs(got - want).max() <= roundings * np.finfo(got.dtype).eps * abs(want).max()


def dots_of_columns(a):
    """Summed exactly, since BLAS can be off by hundreds of roundings where the terms are alike."""
    columns = a.T.astype("float64")
    return np.array([[math.fsum(x * y) for y in columns] for x in columns], a.dtype)


def assert_factors_hold(a):
    """Where the factors are not determined, they still have to be orthonormal and give `a`."""
    unit, scale = np.eye(a.shape[1]), np.linalg.norm(a, 2) or 1
    q, r = (np.asarray(t) for t in tn.linalg.qr(a))
    u, values, vh = (np.asarray(t) for t in tn.linalg.svd(a, False))
    for basis in (q, u):
        assert_close(dots_of_columns(basis), unit)
    for product in (q @ r, u * values @ vh):  # Reflections bound the error of the whole.
        assert np.linalg.norm((product - a).astype("float64") / scale) <= 30 * np.finfo(a.dtype).eps
    assert_close(values, np.linalg.svdvals(a))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (8000, 1),
        (4099, 2),
        (2777, 3),
        (30_001, 4),
        (1300, 7),
        (403, 50),
        (1100, 130),
        (2, 3, 350, 5),
    ],
)
def test_the_factors_are_numpys_with_their_signs(rng, dtype, shape, restore_threads):
    a = rng.standard_normal(shape).astype(dtype)
    found = []
    for threads in (1, 3):
        tn.set_num_threads(threads)
        found.append([np.asarray(t) for t in (*tn.linalg.qr(a), *tn.linalg.svd(a, False))])
    assert [t.tobytes() for t in found[0]] == [t.tobytes() for t in found[1]]
    q, r, u, values, vh = found[0]
    want = np.linalg.qr(a)
    assert_close(q, want.Q)
    assert_close(r, want.R)
    assert_close(tn.linalg.qr(a, "r"), want.R)
    assert_close(values, np.linalg.svdvals(a))
    assert_close(tn.linalg.svdvals(a.mT), values)
    assert_close(u * values[..., None, :] @ vh, a)
    assert_close(u.mT @ u, np.broadcast_to(np.eye(shape[-1]), vh.shape))


def test_singular_vectors_have_numpys_signs(rng):
    a = rng.standard_normal((3000, 6)) * np.arange(1, 7)
    for got, want in zip(tn.linalg.svd(a, False), np.linalg.svd(a, False), strict=True):
        assert_close(got, want, 1000)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_strides(rng, dtype):
    a = rng.standard_normal((3000, 12)).astype(dtype)
    for view in (a[::-2, ::2], np.asfortranarray(a), np.broadcast_to(a, (2, 3000, 12))):
        for got, want in zip(tn.linalg.qr(view), np.linalg.qr(view), strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_column_that_needs_no_reflection_keeps_its_sign(rng, dtype):
    a = np.triu(rng.standard_normal((2000, 9))).astype(dtype)
    for got, want in zip(tn.linalg.qr(a), np.linalg.qr(a), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_low_rank_in_the_whole_or_in_some_rows(rng, dtype):
    noise, places = rng.standard_normal((3000, 10)), np.arange(3000)[:, None]
    for a in [
        0 * noise,
        np.ones_like(noise),
        noise[:, [0, 1, 1, 2, 0, 3, 4, 5, 5, 5]],
        noise * (np.arange(10) % 3 == 1),
        noise * (places > 2900),
        places // 300 == np.arange(10),
        np.vander(np.linspace(0, 1, 3000), 21),
    ]:
        assert_factors_hold(a.astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_squares_may_leave_the_range(rng, dtype):
    noise, most = rng.standard_normal((2000, 6)), np.log10(np.finfo(dtype).max) - 6
    for powers in (most, -most, np.linspace(-most, most, 6), np.linspace(most, -most, 6)):
        a = (noise * 10.0**powers).astype(dtype)
        (q, r), want = tn.linalg.qr(a), np.linalg.qr(a)
        assert_close(q, want.Q)
        for column in range(6):
            assert_close(r[:, column], want.R[:, column])
    for ends in ((-most, most), (most, -most)):
        assert_factors_hold((noise * np.logspace(*ends, 2000)[:, None]).astype(dtype))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [(0, 5), (7, 0), (8, 5), (1999, 0), (1999, 5)])
def test_one_number_that_is_not_finite_is_noticed(rng, value, place):
    for a in (rng.standard_normal((2000, 6)), np.zeros((2000, 6))):
        a[place] = value
        with pytest.raises(np.linalg.LinAlgError, match="infinity or a NaN"):
            tn.linalg.svdvals(a)
        r, want = np.asarray(tn.linalg.qr(a, "r")), np.linalg.qr(a, "r")
        np.testing.assert_allclose(r[:, : place[1]], want[:, : place[1]], 1e-10)


def test_a_long_column_keeps_its_digits(rng):
    a = (rng.random((1_000_000, 2)) + 1).astype("float32")
    assert_close(tn.linalg.qr(a, "r"), np.linalg.qr(a, "r"), 10)
