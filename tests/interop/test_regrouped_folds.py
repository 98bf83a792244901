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


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "int64", "uint64", "float32", "float64"]
)
@pytest.mark.parametrize(
    "name",
    ["multiply", "subtract", "divide"]
    + [f"{family}_{op}" for family in ("bitwise", "logical") for op in ("and", "or", "xor")],
)
def test_each_method_of_arithmetic_and_logic(rng, name, dtype):
    def at(xp, x, values, places):
        totals = x.copy()
        getattr(xp, name).at(totals, places, values)
        return totals

    calls = [
        lambda xp, x, starts: getattr(xp, name).accumulate(x, -1),
        lambda xp, x, starts: getattr(xp, name).accumulate(x.T, 0, x.dtype),
        lambda xp, x, starts: getattr(xp, name).reduce(x, -1),
        lambda xp, x, starts: getattr(xp, name).reduce(x[1]),
        lambda xp, x, starts: getattr(xp, name).reduceat(x, starts, 1),
        lambda xp, x, starts: getattr(xp, name).reduceat(x[0], starts),
        lambda xp, x, starts: at(xp, x[0], x[1], starts[:, None].repeat(5, 1).ravel()[:23] - 9),
    ]
    if dtype[0] == "f":  # Powers of two, whose products are exact in any order.
        x = rng.choice(np.array([-2, -1, 0.5, 1], dtype), (3, 23))
    else:
        x = rng.integers(1 if name == "divide" else -5, 6, (3, 23)).astype(dtype)
    starts = np.array([0, 1, 9, 4, 4, 20])
    for call in calls:
        try:
            with np.errstate(all="ignore"):
                want = call(np, x, starts)
        except TypeError:
            with pytest.raises(TypeError):
                call(tn, tensor(x), tensor(starts))
        else:
            assert_matches(call(tn, tensor(x), tensor(starts)), want)
