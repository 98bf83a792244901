"""Steps that run together in registers give the bits of the same steps run one by one."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import ORACLES, result_dtype
from raw_memory import any_bits, before_a_hole
from support import described, random_layout

import tensorn as tn

N = 4096 + 77  # Long enough for a chain, and no whole number of its turns.
FLOATS = ["float32", "float64"]


def assert_same_bits(got, want):
    """Any NaN will do for another."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype
    numbers = want == want
    assert_array_equal(got == got, numbers)
    assert got[numbers].tobytes() == want[numbers].tobytes()


def floats(rng, dtype):
    x = rng.standard_normal(N).astype(dtype) * 3
    x[::5] = any_bits(rng, N, dtype)[::5]
    x[rng.integers(N, size=60)] = [0, -0.0, 1, np.inf, -np.inf, np.nan] * 10
    return tn.asarray(before_a_hole(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("operation", [tn.exp, tn.log])
def test_turns_with_a_lone_rare_argument_or_none(operation, dtype, rng):
    x = rng.uniform(0.01, 80, 16 * N).astype(dtype)
    rare = [0, -1, np.nan, np.inf, -np.inf, 1e-40, 1e-310, 88.5, -100, 709.5, -740]
    x[::257] = rng.choice(rare, x[::257].size)
    assert_same_bits(tn.fuse(lambda x: -operation(x * 1))(x), -operation(tn.asarray(x)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "name", [name for name in ORACLES if result_dtype(name, ["float32"] * ORACLES[name].arity)]
)
def test_each_operation_with_its_operands_in_each_place(name, dtype, rng):
    """An operand is in the registers, in memory, or one number."""
    oracle = ORACLES[name]
    operation = oracle.call or getattr(tn, name)
    inputs = [floats(rng, dtype) for _ in range(3)]
    number = tn.asarray(0.75, dtype=dtype)
    for kinds in np.ndindex((3,) * oracle.arity):

        def f(*xs, kinds=kinds):
            operands = [(-(-x * 1), x, number)[kind] for x, kind in zip(xs, kinds, strict=False)]
            return -(operation(*operands).astype(dtype) * 1)

        assert_same_bits(tn.fuse(f)(*inputs), f(*inputs))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("live", [2, 9, 40])
def test_values_that_wait_for_a_later_step(live, dtype, rng):
    def f(x, y):
        terms = [x * (k + 2) - y for k in range(live)]
        total = terms[-1] - terms[-1] / terms[0]
        for term in reversed(terms):
            total = term - total
        return total, terms[0], terms[1] > 0

    x, y = rng.standard_normal((2, N)).astype(dtype)
    for got, want in zip(tn.fuse(f)(x, y), f(x, y), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_other_dtypes_at_both_ends(dtype, rng):
    dtype = getattr(ml_dtypes, dtype, dtype)

    def f(x):
        return (abs(((x.astype("float32") + 1) * 0.5 - 3) * 1.5) + 0.25 - 1).astype(dtype)

    x = before_a_hole((rng.standard_normal(N) * 4).astype(dtype))
    assert_same_bits(tn.fuse(f)(tn.asarray(x)), f(x))


FORMS = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "xp.maximum({}, {})", "abs({})"]
FORMS += ["({} * 0.3)", "(2 / {})", "xp.where({} > 0, {}, {})", "xp.fmod({}, {})", "rounded({})"]


def random_formula(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(list("aabbcd"))
    form = str(rng.choice(FORMS[:4] + FORMS))
    return form.format(*(random_formula(rng, depth - 1) for _ in range(form.count("{}"))))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_operands_in_each_place(name, rng):
    """`d` is a row, a column or strided. The result may have another dtype."""
    dtype = getattr(ml_dtypes, name, name)
    for _ in range(150):
        a, b, c, d = (np.asarray(floats(rng, "float32").astype(name))[: 3 * 1391] for _ in "abcd")
        a, b, c, d = (x.reshape(3, -1) for x in (a, b, c, d))
        d = [d, d[0], d[:, :1], d[:, ::-1]][rng.integers(4)]
        kind = [dtype, dtype, dtype, np.float32][rng.integers(4)]
        source = f"lambda a, b, c, d: ({random_formula(rng, 3)} - a).astype(kind)"
        ours = eval(source, {"xp": tn, "kind": kind, "rounded": lambda x: x.astype(dtype)})
        theirs = eval(
            source, {"xp": np, "kind": kind, "rounded": lambda x: x.astype(dtype).astype("float32")}
        )
        with np.errstate(all="ignore"), described(source, d):
            want = theirs(*(x.astype("float32") for x in (a, b, c, d))).astype("float32")
            got = tn.fuse(ours)(*map(tn.asarray, (a, b, c, d))).astype("float32")
            assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_inputs_that_lie_in_different_orders(dtype, rng):
    def f(a, b, c):
        return (
            a * b - c,
            (a * b < 2).all(),
            (a > c).any(),
            (a * b).sum(),
            (a - c).max(0),
            (b + c).argmax(),
            (a + b).var(-1),
        )

    for _ in range(20):
        shape = rng.permutation([3, 17, 90])
        shapes = shape, shape[rng.integers(2) :], np.where(rng.random(3) < 0.2, 1, shape)
        given = [random_layout(rng, rng.integers(-1, 2, s).astype(dtype)) for s in shapes]
        with described(*given):
            *exact, variance = tn.fuse(f)(*given)
            *want, true_variance = f(*(x.astype("float64") for x in given))
            assert all(map(np.array_equal, exact, want))
            np.testing.assert_allclose(variance, true_variance, rtol=1e-3)
            target = tn.asarray(given[0])
            target.apply_(lambda a, b=given[1], c=given[2]: a * b - c)
            assert_array_equal(target, want[0])


@pytest.mark.parametrize("dtype", ["float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(9000, 5), (70, 300), (3, 41, 1024), (5, 2, 3001), (900, 7, 2)])
def test_one_result_from_rows_that_are_broadcast(shape, dtype, rng):
    def f(a, b):
        y = a * b + b
        return y.sum(), y.max(), y.argmin(), (y.real > 350).any(), (b * 2 + 0 * a[:1]).mean()

    for _ in range(6):
        shapes = shape, np.where(rng.random(len(shape)) < 0.5, 1, shape)
        given = [random_layout(rng, rng.integers(-19, 20, s).astype(dtype)) for s in shapes]
        with described(*given):
            for got, want in zip(tn.fuse(f)(*given), f(*given), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex128"])
@pytest.mark.parametrize("shape", [(2200, 3, 8), (300, 5, 6, 4), (1, 24, 90, 6, 3)])
def test_reductions_beside_short_axes(shape, dtype, rng):
    """Many of these are stored before they are reduced."""

    def f(a, b, axis):
        y = a * b + b
        return y.sum(axis), y.mean(axis), y.max(axis), y.argmin(axis), (y != 7).all(axis)

    for axis in [None, *range(len(shape))] * 2:
        shapes = shape[shape[0] == 1 :], np.where(rng.random(len(shape)) < 0.3, 1, shape)
        given = [random_layout(rng, rng.integers(-19, 20, s).astype(dtype)) for s in shapes]
        with described(*given, axis):
            for got, want in zip(tn.fuse(f)(*given, axis), f(*given, axis), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.bfloat16])
@pytest.mark.parametrize("cols", [513, 639, 1100])
def test_rows_that_end_within_a_turn(cols, dtype, rng):
    def f(x, row, column):
        y = x * row + column
        return y, y * 2 - x

    shapes = (70, cols), cols, (70, 1)
    given = [before_a_hole(rng.integers(-5, 6, shape).astype(dtype)) for shape in shapes]
    for got, want in zip(tn.fuse(f)(*given), f(*given), strict=True):
        assert np.array_equal(got, want)


@pytest.mark.parametrize("place", [(0, 1), (99, 40)])
def test_one_element_breaks_a_symmetry(place):
    x = np.zeros((100, 100))
    x[place] = 1
    assert tn.fuse(lambda x: (x != x.T).any())(x) and not tn.fuse(lambda x: (x == x.T).all())(x)


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC0FFFF])
def test_bfloat16_beside_any_nan_is_nan(bits):
    x, number = tn.ones(N, "bfloat16"), float(np.uint32(bits).view("float32"))
    for f in (lambda x: x * number, lambda x: number - x, lambda x: x * number + x):
        assert tn.isnan(f(x)).all() and tn.isnan(tn.fuse(f)(x)).all()


@pytest.mark.parametrize("cols", [N, 1100, 600, 256, 3])
def test_a_chain_writes_over_its_input_and_nowhere_else(cols, rng):
    want = rng.standard_normal((40_000 // cols, cols + 2)).astype("float32")
    t = tn.Tensor(want)
    t[:, 1:-1].apply_(lambda x: (x * x - 1) * x)
    inner = want[:, 1:-1]
    inner[...] = (inner * inner - 1) * inner
    assert_same_bits(t, want)


@pytest.mark.parametrize("shape", [(1, 4_300_001), (5600, 768), (3900, 1101), (1_430_001, 3)])
def test_results_that_go_round_the_cache(shape, rng):
    def f(x, row):
        y = x * row + 1
        return y, y > 1, (y * y).astype("float16")

    x, row = rng.random(shape, "float32"), rng.random(shape[1], "float32")
    for got, want in zip(tn.fuse(f)(x, row), f(x, row), strict=True):
        assert np.array_equal(got, want)
    memory = np.zeros(x.size + 4, "float32")
    tn.subtract(x, row, out=tn.asarray(memory[3:-1].reshape(shape)))
    assert np.array_equal(memory, np.pad((x - row).ravel(), (3, 1)))
    whole = x.view("int32")
    assert np.array_equal(tn.asarray(whole) >> 3, whole >> 3)


def test_a_thread_that_helps_another_changes_nothing(rng, restore_threads):
    x = rng.standard_normal((1500, 2001), "float32")
    results = []
    for threads in 1, 2, 7:
        tn.set_num_threads(threads)
        t = tn.Tensor(x)
        t += 1  # An element that is done twice or never would show.
        assert np.array_equal(t, x + 1)
        results.append([tn.sum(tn.sin(t)), tn.var(t, axis=1), tn.softmax(t, 0), tn.sort(t[:300])])
    for other in results[1:]:
        assert all(map(np.array_equal, results[0], other))


@pytest.mark.parametrize("steps", [50, 64, 80])
def test_a_program_whose_buffers_leave_a_chain_no_room(steps):
    def f(x, c):
        for _ in range(steps):
            c = -c
        return (((x * abs(c) + 1) * x - 3) * x).sum(axis=0)

    x = np.arange(64 * 1024).reshape(64, 1024) % 7.0
    c = np.broadcast_to(np.full(1024, 2j), x.shape)
    assert_array_equal(tn.fuse(f)(x, c), f(x, c))
