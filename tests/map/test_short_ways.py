"""The short ways for elements and small slices give what the general ways give."""

import gc
import operator
import warnings
import weakref

import numpy as np
import pytest
from support import NUMPY_DTYPES, described, pick, random_array, random_values, tensor

import tensorn as tn
from tensorn._core.dispatch import Tracer, apply, trace
from tensorn._core.handle import is_scalar, write_count

NAMES = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"
OPERATORS = [getattr(operator, name) for name in NAMES.split()]
NUMBERS = [0, 1, 2, -1, 3, 7, 8, 31, 32, 64, 127, 128, 255, 256, -128, -129, 2**24 + 1, 2**31]
NUMBERS += [2**63, -(2**70), True, 0.1, 2.0, -0.0, 1e300, 1e-46, float("nan"), float("inf"), 2j]
USUAL = [*NUMPY_DTYPES, *["float32", "float64"] * 5]


class Log(Tracer):
    def __init__(self):
        self.names = []

    def process(self, primitive, operands, parameters, out):
        self.names.append(primitive.name)
        return apply(primitive, operands, parameters, out)


def traced(f, *args):
    return trace(Log(), f, *args)


def outcome(f, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return f(*args)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        return type(error), str(error)


def facts(t):
    if not isinstance(t, tn.Tensor):
        return t
    return t.dtype, t.shape, t.strides, t.writable, is_scalar(t), t.tobytes()


def bits(t):
    """Of two NaNs, an instruction keeps whichever the compiler put first."""
    if not isinstance(t, tn.Tensor):
        return t
    x = np.array(t).ravel()
    x = x.view(x.real.dtype)
    return t.dtype, (np.where(x != x, np.nan, x) if x.dtype.kind == "f" else x).tobytes()


def with_more_axes(value):
    return value[(None,) * (3 - value.ndim)] if isinstance(value, tn.Tensor) else value


def random_scalar(rng, dtype):
    return tn.asarray(random_values(rng, (1,), dtype, True))[0]


@pytest.mark.parametrize("f", [operator.gt, operator.sub, operator.floordiv])
@pytest.mark.parametrize("dtypes", [("float32",) * 2, ("int64",) * 2, ("float64", "float32")])
def test_many_short_rows_beside_a_row_a_column_or_one_element(rng, f, dtypes):
    for rows, cols in [(1, 1), (20, 16), (90, 16), (90, 70)]:
        for shape in [(1,), (1, 1), (1, 1, 1), (rows, 1), (cols,), (rows, cols)]:
            a = rng.integers(1, 99, (rows, cols)).astype(dtypes[0])
            b = rng.integers(1, 9, shape).astype(dtypes[1])
            assert facts(f(tn.array(a), tn.array(b))) == facts(tn.array(f(a, b)))
            assert facts(f(tn.array(b), tn.array(a))) == facts(tn.array(f(b, a)))


def test_operators_on_elements(rng):
    for _ in range(2500):
        f, dtype = pick(rng, OPERATORS), pick(rng, USUAL)
        others = [
            pick(rng, NUMBERS),
            random_scalar(rng, pick(rng, [dtype, pick(rng, USUAL)])),
            random_values(rng, (), pick(rng, USUAL), True)[()],
        ]
        pair = [random_scalar(rng, dtype), others[pick(rng, [0, 0, 1, 1, 2])]]
        pair = pair[:: pick(rng, [1, -1])]
        with described(f, *pair):
            got = outcome(f, *pair)
            assert facts(got) == facts(outcome(traced, f, *pair))
            assert bits(got) == bits(outcome(f, *map(with_more_axes, pair)))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_elements_become_numbers_and_back(rng, dtype):
    x = random_values(rng, (40,), dtype, True)
    for ours, theirs in zip(tn.asarray(x), x, strict=True):
        assert bool(ours) == bool(theirs) and repr(ours.item()) == repr(theirs.item())
        assert facts(tn.asarray(theirs)) == facts(tn.asarray(np.array(theirs)))


def random_block(rng, shape, dtype):
    if len(shape) == 2 and rng.random() < 0.7:
        return random_values(rng, (shape[0], shape[1] + 2), dtype, True)[:, 1:-1]
    return random_array(rng, shape, dtype, True)


def test_operations_on_small_blocks(rng):
    names = "add subtract multiply divide " * 4
    names += "pow less equal maximum bitwise_and logical_or negative abs sqrt isnan clip"
    for _ in range(800):
        f, dtype = getattr(tn, pick(rng, names.split())), pick(rng, USUAL)
        shape = (pick(rng, [1, 2, 17]), pick(rng, [1, 3, 8, 17, 35]))
        shape = pick(rng, [shape, shape, shape[1:], (pick(rng, [129, 600]),)])
        operands = [tensor(random_block(rng, shape, dtype))]
        for _ in range(2 if f is tn.clip else f.nin - 1):
            own = pick(rng, [shape, shape, (), shape[-1:], (*shape[:-1], 1)])
            other = tensor(random_block(rng, own, pick(rng, [dtype, dtype, pick(rng, USUAL)])))
            operands.insert(pick(rng, [0, 1]), pick(rng, NUMBERS) if rng.random() < 0.3 else other)
        with described(f.__name__, *operands):
            got, want = outcome(f, *operands), outcome(f, *map(with_more_axes, operands))
            assert bits(got) == bits(want)
            if isinstance(got, tn.Tensor):
                assert got.shape == shape and got.is_contiguous == want.is_contiguous
                wider = tn.zeros((*shape[:-1], 2 * shape[-1] + 1), got.dtype)
                out = wider[..., pick(rng, [slice(1, None, 2), slice(1, shape[-1] + 1)])]
                assert bits(f(*operands, out=out)) == bits(want)
                out[...] = 0
                assert not wider.any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(5, 9), (40, 37), (300, 131), (7, 20, 25)])
def test_stencils_have_numpys_bits(rng, dtype, shape):
    def step(a):
        inner, left, up = a[..., 1:-1, 1:-1], a[..., 1:-1, :-2], a[..., :-2, 1:-1]
        inner += (0.3 * left - up / 7) * left / (2 - up) + inner[..., :1] * up[..., :1, :]
        a[..., 1] -= a[..., 0]
        a[..., 1:, 2] *= a[..., :-1, 2]
        a[..., 1:] = a[..., :-1]
        return np.asarray(a)

    x = random_values(rng, shape, dtype)
    np.testing.assert_array_equal(step(tn.array(x)), step(x))


def random_key(rng, shape):
    def place(size):
        i = int(rng.integers(-size - 1, size + 2))
        return pick(rng, [i, i, i, i, tn.asarray([i], "int8")[0], np.int64(i), i << 40])

    def part(size):
        ends = [pick(rng, [None, place(size)]) for _ in "ab"]
        return pick(rng, [place(size), slice(*ends, pick(rng, [None] * 8 + [2, -1]))])

    key = tuple(map(part, (*shape, 1)[: pick(rng, [1, len(shape), len(shape), len(shape) + 1])]))
    return key[0] if len(key) == 1 and rng.random() < 0.7 else key


def test_reading_and_writing_by_index(rng):
    for _ in range(800):
        shape = tuple(pick(rng, [0, 1, 3, 3, 5, 5]) for _ in range(pick(rng, [1, 2, 2, 3])))
        dtype, key = pick(rng, USUAL), random_key(rng, shape)
        x = random_array(rng, shape, dtype, True)
        t = tensor(x)
        with described(x, key):
            got, want = outcome(t.__getitem__, key), outcome(traced, t.__getitem__, key)
            assert facts(got) == facts(want)
            own = got.shape if isinstance(got, tn.Tensor) else ()
            if own:
                assert got.offset == want.offset
                np.testing.assert_array_equal(got, x[key])
            given = random_array(rng, pick(rng, [own, own, (), (3,)]), pick(rng, [dtype, "int8"]))
            value = pick(rng, [pick(rng, NUMBERS), tensor(given), tensor(given)])
            twin = tn.array(x) if x.flags.writeable else tensor(x)
            before, expected = (write_count(t), write_count(twin)), x.copy()
            failure = outcome(t.__setitem__, key, value)
            assert failure == outcome(traced, twin.__setitem__, key, value)
            assert t.tobytes() == twin.tobytes()
            assert write_count(t) - before[0] == write_count(twin) - before[1]
            if failure is None and isinstance(value, tn.Tensor):
                expected[key] = given if own else given.reshape(())
                np.testing.assert_array_equal(x, expected)


def test_a_tracer_sees_every_step():
    def f(t):
        t[0] = t[1] + t[2]
        return np.exp(t[1:])

    log = Log()
    trace(log, f, tn.ones(3))
    assert log.names == ["slice", "slice", "add", "scatter", "slice", "exp"]


def test_an_element_outlives_its_neighbours():
    t = tn.arange(100.0)
    t[0].name, t[1].layout = "named", ""
    t[2].item(), t[3:].setflags(write=False)
    watched, lent, storage, view = weakref.ref(t[4]), np.asarray(t[5]), t[6].storage, t[7].T
    assert watched() is None
    fresh = [t[i] + 1000 for i in range(100)]
    assert all(x.name is x.layout is None and x.writable and not write_count(x) for x in fresh)
    assert [x.item() for x in fresh] == list(range(1000, 1100))
    del fresh
    assert not any(is_scalar(t[i:]) for i in range(100))
    assert (lent, tn.Tensor.from_storage(storage, "float64", ()), view) == (5, 6, 7)


def test_ended_elements_are_not_counted_as_in_use():
    t = tn.arange(100)
    gc.collect()
    before = tn.default_pool().stats().in_use
    elements = list(t)
    assert tn.default_pool().stats().in_use > before
    del elements
    assert tn.default_pool().stats().in_use == before


FORMULAS = [
    lambda a, b, one: a + b,
    lambda a, b, one: 0.3 - a,
    lambda a, b, one: -a,
    lambda a, b, one: a * one,
    lambda a, b, one: tn.where(a > 0.5, b, one * 2),
    lambda a, b, one: (tn.exp(a) * b + one, a / b, a < b),
    lambda a, b, one: (a**3).astype("float16") + b.astype("int8"),
    lambda a, b, one: tn.add(one, one, out=tn.empty_like(a)),
    lambda a, b, one: tn.multiply(a, b + 1, out=a),
]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16", "float8_e5m2"])
@pytest.mark.parametrize("fused", [False, True])
def test_programs_on_contiguous_operands_give_what_a_plan_gives(rng, dtype, fused):
    for formula in FORMULAS:
        for n in (1, 2, pick(rng, [31, 64, 1000]), pick(rng, [2049, 8200, 16385, 140_001])):
            a, b, one = (tensor(random_values(rng, s, dtype)) for s in (2 * n, 2 * n, 1))
            f = tn.fuse(formula) if fused else formula
            results = [f(a[::2].clone(), b[::2].clone(), one), f(a[::2], b[::2], one)]
            short, planned = (r if type(r) is tuple else (r,) for r in results)
            assert [*map(bits, short)] == [*map(bits, planned)], (FORMULAS.index(formula), n)
