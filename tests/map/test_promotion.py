"""Dtype objects, and the dtype that mixing them gives."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from numpy.random import Generator
from on_device import tn
from support import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INTEGERS,
    LOW,
    assert_matches,
    described,
    dtype_name,
    few,
    host,
    promoted,
    random_values,
    rounded,
    stand_in,
    tensor,
    widened,
)

pytestmark = pytest.mark.any_device


@pytest.mark.parametrize("name", DTYPES)
def test_a_dtype_is_an_object_or_a_name(name: str) -> None:
    dtype = getattr(tn, name)
    if name != "tf32":
        assert isinstance(dtype, tn.dtype) and dtype == np.dtype(name)
        assert tn.zeros(1, dtype=dtype.type).dtype == dtype
    assert tn.zeros(1, dtype=name).dtype == tn.zeros(1, dtype=dtype).dtype == dtype


def test_aliases_and_python_types() -> None:
    aliases = {"half": "float16", "fp16": "float16", "bf16": "bfloat16"}
    for alias, name in (aliases | {"fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}).items():
        assert getattr(tn, alias) == tn.zeros(1, dtype=alias).dtype == np.dtype(name)
    for spelling in (bool, int, float, complex, "f4", "<i2", np.longlong, np.intc):
        assert tn.zeros(1, dtype=spelling).dtype == np.dtype(spelling)


def test_tf32_is_not_float32_but_is_exported_as_it() -> None:
    assert tn.tf32 != tn.float32 and tn.float32 != tn.tf32
    t = tn.asarray([1 + 2**-11, 1 + 3 * 2**-11], dtype=tn.tf32)
    assert (t.itemsize, host(t).dtype, t.tolist()) == (4, np.float32, [1, 1 + 2**-9])


@pytest.mark.parametrize("first", DTYPES)
def test_two_tensors(rng: Generator, first: str) -> None:
    for second in few(DTYPES):
        want = promoted(first, second)
        a, b = random_values(rng, (21,), first), random_values(rng, (21,), second)
        x, y = tensor(a, first), tensor(b, second)
        with described(second):
            assert tn.result_type(x, y) == tn.result_type(x.dtype, y.dtype) == getattr(tn, want)
            wide = [widened(rounded(widened(v), want)) for v in (a, b)]
            assert_matches(tn.concat([x, y]), np.concatenate(wide), want)
            assert_matches(x + y, widened(a) + widened(b), want)
            assert dtype_name(x + y[0]) == want  # A 0-d tensor is not weak.


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [True, 3, 2.5, 1 + 2j])
def test_python_numbers_are_weak(dtype: str, number: complex) -> None:
    want = np.result_type(stand_in(dtype), number).name
    want = dtype if want == "float16" else want
    x = tn.ones(3, dtype=dtype)
    assert tn.result_type(x, number) == getattr(tn, want)
    for got in (x * number, number * x, tn.where([False] * 3, x, number)):
        assert_matches(got, np.full(3, number), want)


@pytest.mark.parametrize("scalar", [np.float64(2), np.float32(2), np.int64(2), np.complex128(2)])
def test_numpy_scalars_are_not_weak(scalar: np.generic) -> None:
    for dtype in few(DTYPES):
        x, want = tn.ones(3, dtype=dtype), promoted(dtype, scalar.dtype.name)
        assert dtype_name(x * scalar) == dtype_name(scalar * x) == want


@pytest.mark.parametrize("dtype", LOW)
def test_operands_of_a_low_precision_float_go_straight_to_float32(dtype: str) -> None:
    x = rounded(np.linspace(-2, 2, 101), dtype)
    for number in (0.3, 1.0004, 19):
        assert_matches(tensor(x, dtype) * number, widened(x) * np.float32(number), dtype)
    assert_matches(tensor(x, dtype) / 70_001, widened(x) / np.float32(70_001), dtype)
    counts = np.arange(101, dtype=np.uint8)
    assert_matches(tensor(x, dtype) * counts, widened(x) * counts, dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_python_integer_must_fit(dtype: str) -> None:
    info, x = np.iinfo(dtype), tn.zeros(2, dtype=dtype)
    for number in (info.min, info.max):
        assert (x + number).tolist() == [number] * 2
    for number in (info.min - 1, info.max + 1, 10**30):
        for attempt in (x.__add__, x.__rmul__, x.add_, x.fill_, lambda n: x.__setitem__(0, n)):
            with described(number, attempt), pytest.raises(OverflowError, match=dtype):
                attempt(number)
    assert x.tolist() == [0, 0]
    assert_matches(tn.ones(2, dtype=dtype) / 2**40, np.full(2, 2.0**-40))


@pytest.mark.parametrize("symbol", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_integers_compare_exactly_whatever_their_range(symbol: str) -> None:
    compare = getattr(operator, symbol)
    numbers = (-(10**30), -(2**63), -129, -1, 128, 256, 2**63 - 1, 2**63, 2**64 - 1, 2**64)
    for dtype, number in few(itertools.product(INTEGERS, numbers)):
        ends = [np.iinfo(dtype).min, 0, np.iinfo(dtype).max]
        with described(dtype, number):
            x = tn.asarray(ends, dtype=dtype)
            assert compare(x, number).tolist() == [compare(end, number) for end in ends]
    signed = np.array([[-1], [2**53 + 1], [2**63 - 1]])
    unsigned = np.array([0, 2**53, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)
    assert_matches(compare(tensor(signed), tensor(unsigned)), compare(signed, unsigned))
    assert_matches(compare(tensor(unsigned), tensor(signed)), compare(unsigned, signed))


def test_a_huge_python_integer_beside_floats() -> None:
    assert_matches(tn.ones(2) * 10**30, np.full(2, 1e30))
    with pytest.raises(OverflowError):
        tn.ones(2) * 10**400


@pytest.mark.parametrize("dtype", DTYPES)
def test_isdtype(dtype: str) -> None:
    kinds = {
        "bool": ["bool"],
        "signed integer": INTEGERS[:4],
        "unsigned integer": INTEGERS[4:],
        "integral": INTEGERS,
        "real floating": FLOATS,
        "complex floating": COMPLEX,
        "numeric": DTYPES[1:],
    }
    for kind, members in kinds.items():
        assert tn.isdtype(getattr(tn, dtype), kind) == (dtype in members)
    assert tn.isdtype(getattr(tn, dtype), ("bool", tn.float32)) == (dtype in ("bool", "float32"))


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
def test_finfo(dtype: str) -> None:
    got = tn.finfo(getattr(tn, dtype))
    if dtype == "tf32":
        largest = (2 - 2**-10) * 2.0**127
        want = [2**-10, largest, -largest, 2.0**-126]
    else:
        info = ml_dtypes.finfo(dtype)
        want = list(map(float, (info.eps, info.max, info.min, info.smallest_normal)))
        assert got.bits == info.bits
    assert [got.eps, got.max, got.min, got.smallest_normal] == want


@pytest.mark.parametrize("dtype", INTEGERS)
def test_iinfo(dtype: str) -> None:
    got, want = tn.iinfo(getattr(tn, dtype)), np.iinfo(dtype)
    assert (got.bits, got.min, got.max) == (want.bits, want.min, want.max)
