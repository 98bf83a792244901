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
