"""Folds that do not go element by element, though NumPy's do."""

import numpy as np
import pytest
from support import assert_matches, few, tensor

import tensorn as tn

pytestmark = pytest.mark.any_device


@pytest.mark.parametrize(
    ("name", "dtype", "initial"),
    [
        ("minimum", "float32", 0.5),
        ("maximum", "int8", -1),
        ("fmax", "float64", np.nan),
        ("gcd", "int32", -4),
        ("lcm", "int32", -4),
        ("equal", "bool", False),
        ("not_equal", "bool", True),
        ("subtract", "uint8", 3),
        ("subtract", "int8", -128),
        ("subtract", "float32", -0.0),
    ],
)
def test_they_give_numpys_results(rng, name, dtype, initial):
    ours, theirs = getattr(tn, name), getattr(np, name)
    for length in few([1, 2, 5, 22]):
        x = rng.integers(-3, 4, (length, 4)).astype(dtype)
        mask = rng.random(x.shape) < [0, 0.3, 0.7, 1]
        got = ours.reduce(tensor(x), where=tensor(mask), initial=initial)
        assert_matches(got, theirs.reduce(x, where=mask, initial=initial))
        assert_matches(ours.reduce(tensor(x)), theirs.reduce(x))
        assert_matches(ours.reduce(tensor(x[:, 0])), theirs.reduce(x[:, 0]))
        assert_matches(ours.accumulate(tensor(x)), theirs.accumulate(x))


def test_a_masked_lcm_overflows_as_numpys_does():
    x = np.arange(1, 31, dtype=np.int32)
    want = np.lcm.reduce(x, initial=1, where=x > 0)
    assert_matches(tn.lcm.reduce(tensor(x), initial=1, where=x > 0), want)


def test_options_may_be_large_integers():
    x = np.array([0.25, 0.75])
    assert_matches(tn.select([tensor(x) > 0.5], [x], 10**20), np.array([1e20, 0.75]))
    assert tn.isclose(tensor(x), 5, atol=10**20).all()
