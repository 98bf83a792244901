"""Exponents, bits and divisors, against NumPy over each dtype's whole range."""

import numpy as np
import pytest
from on_device import tn
from support import INTEGERS, LOW, assert_matches, host, random_values, tensor, widened

pytestmark = pytest.mark.any_device


def any_bits(rng, dtype, count=3001):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_each_part_of_a_complex_number_is_tested(rng, dtype):
    parts = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan], np.finfo(dtype).dtype)
    for n in (1, 3, 8, 255, 257, 1030):
        x, y = rng.choice(parts, (2, 2 * n)).view(dtype)
        mask = rng.random(n) < 0.5
        for name in ("isnan", "isinf", "isfinite"):
            assert_matches(getattr(tn, name)(tensor(x)), getattr(np, name)(x))
        for a, b in ((x, y), (x[:1], y), (x, y[:1])):
            assert_matches(tensor(a) == tensor(b), a == b)
            assert_matches(tensor(a) != tensor(b), a != b)
            for chooses in (mask, mask[:1]):
                got = tn.where(tensor(chooses), tensor(a), tensor(b))
                assert host(got).tobytes() == np.where(chooses, a, b).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_are_split_and_scaled_exactly(rng, dtype):
    info = np.finfo(dtype)
    x = any_bits(rng, dtype)
    x[:7] = 0, -0.0, np.inf, -np.inf, info.max, info.tiny, info.smallest_subnormal
    x[7:200] = rng.standard_normal(193) * info.tiny
    reach = 2 * info.maxexp + info.nmant
    e = rng.integers(-reach, reach, x.size)
    e[::3] //= 64
    e[10:14] = 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)
    with np.errstate(all="ignore"):
        wanted = [*np.frexp(x), *np.modf(x), np.ldexp(x, e)]
    t = tensor(x, dtype)
    results = [*tn.frexp(t), *tn.modf(t), tn.ldexp(t, tensor(e, "int64"))]
    for got, want in zip(results, wanted, strict=True):
        assert_matches(got, want)
        assert (np.signbit(host(got)) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", LOW)
def test_exponents_need_not_fit_a_narrow_dtype(rng, dtype):
    t = tensor(random_values(rng, (500,), dtype), dtype)
    x = widened(host(t))
    e = rng.integers(-19, 1, x.size)
    fraction, exponent = tn.frexp(t)
    assert_matches(fraction, np.frexp(x)[0], dtype)
    assert_matches(exponent, np.frexp(x)[1])
    assert_matches(tn.ldexp(t, tensor(e, "int64")), np.ldexp(x, e), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_divisors_and_bits_of_any_integers(rng, dtype):
    info = np.iinfo(dtype)
    edges = np.array([0, 1, 2, info.min, info.min + 1, info.max, -(info.min < 0)], dtype)
    a, b = (
        np.concatenate(
            [grid.ravel(), any_bits(rng, dtype) >> any_bits(rng, "u1") % info.bits]
        ).astype(dtype)
        for grid in np.meshgrid(edges, edges)
    )
    for name in ("gcd", "lcm", "fmod"):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(a, b)
        assert_matches(getattr(tn, name)(tensor(a, dtype), tensor(b, dtype)), want)
    assert_matches(tn.bitwise_count(tensor(a, dtype)), np.bitwise_count(a))


def test_the_wrong_kind_of_number_is_refused():
    with pytest.raises(TypeError, match="ldexp: the exponents must be integers, got float64"):
        tn.ldexp(tn.ones(2), 1.5)
    with pytest.raises(TypeError, match="bitwise_count: needs integers, got float64"):
        tn.bitwise_count(tn.ones(2))
    with pytest.raises(TypeError, match="frexp: needs real numbers"):
        tn.frexp(tn.ones(2, "complex64"))
