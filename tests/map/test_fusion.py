"""A fused function means what it means unfused."""

import copy
import functools
import gc
import math
import pickle
import threading
import traceback
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from on_device import tn
from support import (
    CASES,
    DEVICE,
    LOW,
    assert_matches,
    broadcastable_shape,
    described,
    host,
    pick,
    random_array,
    random_values,
    rounded,
    run_python,
    tensor,
)

from tensorn._transforms.lazy import set_eager_count

pytestmark = pytest.mark.any_device

N = 3001  # Enough to be recorded; see conftest.py.
SHAPES = [(N,), (53, 67), (1500, 3), (5, 17, 33), (7,), (), (4301,), (4, 1100), (33, 128)]

# Each is exact or correctly rounded, so NumPy gives the same bits.
UNARY = ["-{}", "abs({})", "xp.square({})", "xp.floor({})", "xp.sign({})", "({} > 0)", "({} * 3)"]
UNARY += ["(0.5 - {})", "{}.astype('float64')", "xp.clip({}, 0, 2)", "xp.isnan({})"]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} < {})", "xp.maximum({}, {})"]
BINARY += ["xp.logical_or({}, {})"]
ROUNDED = ["xp.exp({})", "xp.tanh({})", "xp.gelu({})", "xp.sin({})", "({} ** 3)", "xp.relu({})"]


@pytest.fixture(params=[0, 1024], ids=["recorded", "at once"])
def both_ways(request):
    """The two ways in which `fuse` may treat a small tensor."""
    before = set_eager_count(request.param)
    yield
    set_eager_count(before)


def random_function(rng, length, forms):
    """Source text whose lines each use earlier values, some of them twice and some never."""
    names, lines = ["a", "b", "c"], []
    for k in range(length):
        form = "xp.where({} > 0, {}, {})" if rng.random() < 0.1 else pick(rng, forms)
        args = [pick(rng, names[-3:] if rng.random() < 0.7 else names) for _ in range(3)]
        lines.append(f"    v{k} = {form.format(*args)}")
        names.append(f"v{k}")
    results = [names[-1], *(pick(rng, names) for _ in range(rng.integers(3)))]
    return "\n".join(["def f(a, b, c):", *lines, f"    return {', '.join(results)},"])


def define(source, xp):
    scope = {"xp": xp}
    exec(source, scope)
    return scope["f"]


def passes(f, *args):
    return tn.fuse(f).explain(*args).count("pass ")


def allocated(f, *args):
    """How many blocks a call takes from the pool."""
    before = tn.default_pool().stats()
    f(*args)
    after = tn.default_pool().stats()
    return after.hits + after.misses - before.hits - before.misses


@pytest.fixture
def x(rng):
    return tn.asarray(random_values(rng, (N,), "float32"))


@pytest.mark.parametrize("length", [1, 4, 12, 150])
@pytest.mark.parametrize("exact", [True, False])
def test_random_expressions(rng, length, exact):
    compared = 0
    for _ in range(600 // (length + 4) + 6):
        if CASES and compared > CASES:
            break
        source = random_function(rng, length, UNARY + 2 * BINARY + ([] if exact else ROUNDED))
        shape = pick(rng, SHAPES)
        dtypes = [pick(rng, ["float32", "float32", "float64", "int32", "int64"]) for _ in "abc"]
        shapes = [shape, *(broadcastable_shape(rng, shape) for _ in "bc")]
        arrays = [random_array(rng, *spec) for spec in zip(shapes, dtypes, strict=True)]
        if length > 12:  # Long chains would otherwise all end in a TypeError for bools.
            source = source.replace(" > 0)\n", " * 2)\n").replace(" < ", " + ")
            source = source.replace("logical_or", "minimum").replace("isnan", "negative")
        f = define(source, tn)
        with described(source, *arrays):
            try:
                unfused = f(*map(tensor, arrays))
            except TypeError as error:
                with pytest.raises(TypeError) as caught:
                    tn.fuse(f)(*map(tensor, arrays))
                assert str(caught.value) == str(error)
                continue
            results = tn.fuse(f)(*map(tensor, arrays))
            every = define(source.replace("return", "return locals().values() or"), tn)
            if any(v.dtype == tn.float16 for v in every(*map(tensor, arrays))[0]):
                continue  # A function of bools, whose fused value stays float32.
            wanted = define(source, np)(*arrays) if exact else [host(t) for t in unfused]
            for got, same, want in zip(results, unfused, wanted, strict=True):
                assert_matches(got, host(same))
                assert_matches(got, want)
            compared += 1
    assert compared > (CASES or 3)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "max", "argmin", "any", "prod"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)], ids=str)
def test_a_closing_reduction(rng, name, axis):
    if name == "argmin" and axis == (0, 2):
        axis = 1
    a, b = random_array(rng, (9, 20, 31), "float64"), random_array(rng, (20, 1), "float64")

    def f(a, b):
        return getattr((a - b) * 0.3 + 1, name)(axis=axis, keepdims=axis == 0)

    assert_matches(tn.fuse(f)(tensor(a), tensor(b)), f(a, b), rtol=1e-11, atol=1e-300)
    assert passes(f, tensor(a), tensor(b)) == 1


def test_only_the_results_take_memory(x):
    def f(x):
        unused = tn.exp(x)
        shared = tn.tanh(x * 2 + 1)
        del unused
        return shared * x, {"also": [tn.tanh(x * 2 + 1) - 3]}

    assert allocated(tn.fuse(f), x) == 2
    plan = tn.fuse(f).explain(x)
    assert (plan.count("pass"), plan.count("tanh"), plan.count("exp")) == (1, 1, 0)
    first, rest = tn.fuse(f)(x)
    assert_matches(first, np.tanh(host(x) * 2 + 1) * host(x), atol=1e-5)
    assert_matches(rest["also"][0], np.tanh(host(x) * 2 + 1) - 3, atol=1e-6)


def test_explain():
    plan = tn.fuse(lambda a, b: (a * b + 2).sum()).explain(tn.ones((2, 3)), tn.ones(3, "int8"))
    assert plan.splitlines() == [
        "pass 1, over (2, 3):",
        "  v0: float64 = input (2, 3)",
        "  v1: int8 = input (3,)",
        "  v2: float64 = astype(v1)",
        "  v3: float64 = multiply(v0, v2)",
        "  v4: float64 = 2.0",
        "  v5: float64 = add(v3, v4)",
        "  sum v5",
    ]


def test_other_operations_split_the_graph(rng):
    a, w = random_values(rng, (60, 50), "float64"), random_values(rng, (50, 50), "float64")

    def f(a, w):
        h = ((a * 2 + 1) @ w).T * 0.5
        if (h * h).sum() > 0:
            h = h[::2] - h[1::2]
        return (h + 1).reshape(-1)[3:] * 2

    assert_matches(tn.fuse(f)(tensor(a), tensor(w)), f(a, w), rtol=1e-12, atol=1e-11)


def test_nothing_is_stale(rng):
    state = {}
    f = tn.fuse(lambda x, k: x * k + state["offset"] * state["scale"])
    for n, k, dtype in (
        (N, 2, "int32"),
        (N, 2.5, "int32"),
        (2 * N, -1, "float32"),
        (3, 7, "uint8"),
    ):
        a, offset = random_values(rng, (n,), dtype), random_values(rng, (n,), dtype)
        state.update(offset=tensor(offset), scale=n % 5)
        assert_matches(f(tensor(a), k), a * k + offset * (n % 5))


WRITES = [
    "y = a * 2; a += 1; r = y + a",
    "y = a + b; b[::2] = 7; r = y * b",
    "y = a * 2; z = y + 1; y *= 3; r = z - y",
    "y = a * 2; z = y + 1; y[5:] = 0; r = z - y",
    "y = a * 2; v = y[1:]; y += 1; r = v * 1",
    "y = a * 2; same = y; y += b; y -= 1; r = same * 1",
    "y = a + 1; a[1:] = y[:-1] * 2; r = y",
    "a[1:] += a[:-1] * 2 + b[1:]; r = a * 1",
    "a += b * b - 1; r = a + 0",
    "a[...] = b * 2 + 1; r = a - b",
    "y = a * b; xp.multiply(y, y, out=b); r = y + 1",
    "y = a * 2; xp.add(a.astype('float64'), y, out=y); r = y",
    "y = a - 1; a[a > 0] = 0; r = y",
    "y = a * 2; xp.cumsum(b, out=a); r = y",
    "y = (a > 0) * 2.0; r = xp.ones((2, len(a))); r *= y + 1",
    "raw = np.ones(len(a), 'f'); y = a * 2 + raw; raw[:] = 5; r = y + raw",
]
THROUGH_SHARED_MEMORY = [
    "y = a * 2; np.asarray(a)[:] = 5; r = y + a",
    "raw = np.asarray(a); y = a * 2; raw[:] = 5; r = y + a",
    "y = a * 2; raw = np.asarray(y); z = y + 1; raw[:] = 5; r = z + y",
    "raw = np.ones(len(a), 'f'); y = xp.asarray(raw) * 2; raw[:] = 5; r = y",
    "y = a * 2; memoryview(a)[0] = 9; r = y",
    "y = a * 2; np.from_dlpack(a)[:] = 9; r = y",
]


@pytest.mark.parametrize("body", WRITES + THROUGH_SHARED_MEMORY * (DEVICE == "cpu"))
def test_writes_inside_the_function(rng, body):
    def f(xp, a, b):
        scope = {"xp": xp, "np": np, "a": a, "b": b}
        exec(body, scope)
        return scope["r"]

    arrays = [rng.integers(-9, 9, N).astype(np.float32) for _ in "ab"]
    tensors = [tn.array(a) for a in arrays]
    assert_matches(tn.fuse(f)(tn, *tensors), f(np, *arrays))
    for t, a in zip(tensors, arrays, strict=True):
        assert_matches(t, a)


class Filler:
    def __init__(self, array):
        self.array = array

    def __call__(self):
        self.array[:] = 100


def refills(array):
    while True:
        array[:] = 100
        yield


def through_a_global(array):
    return eval("lambda: [a.fill(100) for _ in 'x']", {"a": array})


def through_a_class(array):
    scope = {"given": array}
    exec("class Holder:\n a = given\n def write(self): self.a.fill(100)", scope)
    return scope["Holder"]().write


# Each makes a function that writes to an array, and holds it in another way.
WRITERS = {
    "closure": lambda a: lambda: np.copyto(a, 100),
    "view": lambda a: functools.partial(a[::-1].fill, 100),
    "default": lambda a: lambda to=a: to.fill(100),
    "global": through_a_global,
    "object": Filler,
    "class": through_a_class,
    "namespace": lambda a: lambda held=types.SimpleNamespace(a=[a]): held.a[0].fill(100),  # noqa: B008
    "popped": lambda a: lambda held={0: a}: held.pop(0).fill(100),
    "generator": lambda a: refills(a).__next__,
    "memoryview": lambda a: functools.partial(memoryview(a).__setitem__, 0, 100.0),
}
SHARINGS = {
    "asarray": lambda t: (tn.asarray(a := np.array(t)), a),
    "argument": lambda t: (a := np.array(t), a),
    "numpy": lambda t: (t, t.numpy()),
    "buffer": lambda t: (t, np.asarray(t)),
    "dlpack": lambda t: (t, np.from_dlpack(t)),
    "storage": lambda t: (t, np.frombuffer(t.storage)),
}


@pytest.mark.once
@pytest.mark.cpu_only
@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_write_through_memory_that_was_shared_before_the_call(sharing):
    def f(x, write):
        y = x + 1
        write()
        return y * 2

    for name, writer in WRITERS.items():
        x, array = SHARINGS[sharing](tn.zeros(N))
        with described(name):
            assert_matches(tn.fuse(f)(x, writer(array)), np.full(N, 2.0))
            assert array[0] == 100


@pytest.mark.cpu_only
def test_shared_memory_is_fused_where_nothing_can_write_it():
    class Model:
        def __init__(self):
            self.options = {"scale": math.sqrt(2), "dtype": np.float32, "act": tn.tanh}

        def run(self, x):
            return np.exp(self.options["act"](x * self.options["scale"])).sum()

    array, t = np.ones(N), tn.ones(N)
    assert allocated(tn.fuse(Model().run), array) == allocated(tn.fuse(Model().run), t)
    t.numpy(), memoryview(t), repr(t)  # These loans have ended.
    assert passes(lambda x, unused: x * 2 + 1, t, [array]) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_update_of_many_tensors(rng, dtype):
    def update(weights, moments):
        new = [moment * 0.75 + weight for weight, moment in zip(weights, moments, strict=True)]
        for weight, moment in zip(weights, new, strict=True):
            weight -= moment * 0.5
        new[0] += weights[0]
        weights[0] *= 2
        return [*weights, *new]

    arrays = [[random_values(rng, (1100 + k % 3,), dtype) for k in range(50)] for _ in "wm"]
    got = tn.fuse(update)(*([tn.array(a) for a in part] for part in arrays))
    want = update(*([a.astype(np.float32) for a in part] for part in arrays))
    for k in range(1, 50):
        assert_matches(got[k], want[k], dtype)
        assert_matches(got[50 + k], want[50 + k], dtype)
    assert_matches(got[50], want[50], dtype, rtol=0.01, atol=0.05)


@pytest.mark.cpu_only
def test_a_write_does_not_reach_what_another_thread_makes_of_a_lazy_tensor():
    def write_meanwhile(x, thread):
        started = threading.Event()

        def total(t):
            lengthy = tn.sin(tn.sin(tn.sin(t * 0))) + t
            started.set()
            return lengthy.sum()

        found = thread.submit(tn.fuse(total), x + 1)
        started.wait()
        x[::-1] = -1
        return found.result()

    with ThreadPoolExecutor(1) as thread:
        for _ in range(10):
            assert tn.fuse(write_meanwhile)(tn.ones(1_000_000), thread) == 2_000_000


def test_a_lazy_tensor_can_end_while_its_weak_reference_writes(x):
    def f(x):
        kept, ending = x + 1, x + 2
        reference = weakref.ref(ending, lambda _: x.fill_(0))
        del ending
        assert reference() is None
        return kept, x + 3

    before = host(x).copy()
    kept, after = tn.fuse(f)(x)
    assert_matches(kept, before + 1)
    assert_matches(after, np.full_like(before, 3))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lazy_tensors_may_end_in_any_order(rng, dtype):
    def f(x, other):
        held = {k: x + k for k in range(100)}
        for k in rng.permutation(100)[:80]:
            del held[k]
            if k % 10 == 0:
                (x if k % 20 else other)[...] = -1
        return held

    held = tn.fuse(f)(tn.ones(N, dtype), tn.ones(N, dtype))
    for k, value in held.items():
        assert_matches(value, np.full(N, 1 + k), dtype)


@pytest.mark.parametrize("dtype", LOW)
def test_a_narrow_value_equals_the_number_that_it_was_made_from(dtype):
    x = tn.full(N, 0.1, dtype)
    assert tn.fuse(lambda x: (abs(x) == 0.1) & (tn.where(x < 0, x, 0.3) == 0.3))(x).all()


def test_writes_take_no_temporary(x):
    def f(x, out):
        y = x * 2
        y += 1
        out += y * y
        out[:] = tn.exp(x) - 1

    assert allocated(tn.fuse(f), x, tn.zeros_like(x)) == 0


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.cpu_only
def test_a_tensor_that_outlives_the_call(x, fails):
    kept, raw = [], host(x)
    want = raw * 2 + 1

    @tn.fuse
    def f(x):
        kept.append(x * 2 + 1)
        return 1 / (not fails)

    try:
        f(x)
    except ZeroDivisionError:
        assert fails
    raw[:] = 0
    assert_matches(kept[0], want)


def test_a_lazy_tensor_is_a_whole_tensor(x):
    uses = [repr, pickle.dumps, list, tn.Tensor, tn.softmax, tn.Tensor.tolist]
    uses += [bytes] * (DEVICE == "cpu")
    uses += [lambda t: t.strides, lambda t: t.T, lambda t: tn.concat([t, t]), lambda t: t @ t]

    def f(x):
        return [str(use(x + 1)) for use in uses]

    def describe(x):
        y = x + 1
        return y.shape, y.dtype, y.device, len(y), y.nbytes, y.writable, y.desc

    assert tn.fuse(f)(x) == f(x)
    assert tn.fuse(describe)(x) == describe(x)
    assert allocated(tn.fuse(describe), x) == 0


@pytest.mark.parametrize("dtype", LOW)
@pytest.mark.parametrize("n", [5, N])
def test_narrow_intermediates_stay_float32(rng, dtype, n):
    a, b = (random_values(rng, (n,), dtype) for _ in "ab")
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)

    def long_chain(a, b):
        for _ in range(200):
            a = a + b / 256
        return a

    def casts(a, b):
        return (a * b).astype(dtype) - (a / 3).to(dtype)

    ours = tensor(a, dtype), tensor(b, dtype)
    assert_matches(tn.fuse(long_chain)(*ours), long_chain(wide_a, wide_b), dtype)
    product, third = (rounded(v, dtype).astype(np.float32) for v in (wide_a * wide_b, wide_a / 3))
    assert_matches(tn.fuse(casts)(*ours), product - third, dtype)


@pytest.mark.cpu_only  # A GPU records them, and so stores `kept` before `moment` is written.
@pytest.mark.parametrize("dtype", LOW)
@pytest.mark.parametrize("shape", [(), (1,), (3, 2, 5), (1000,), (2, 1100)])
def test_small_narrow_steps_are_rounded_once(rng, dtype, shape):
    def update(xp, weight, gradient, moment):
        kept = 0.9 * moment
        kept += gradient * gradient / 7
        moment[...] = kept
        step = gradient / (xp.sqrt(abs(kept)) + 1)
        gradient *= 3
        weight -= xp.clip(step, -0.5, kept)
        return step

    arrays = [random_values(rng, shape, dtype) for _ in range(3)]
    ours, wide = [tensor(x, dtype) for x in arrays], [np.array(x, np.float32) for x in arrays]
    before = set_eager_count(4096)
    try:
        step = tn.fuse(update)(tn, *ours)
    finally:
        set_eager_count(before)
    for got, want in zip([step, *ours], [update(np, *wide), *wide], strict=True):
        assert_matches(got, want, dtype)


@pytest.mark.parametrize("dtype", LOW)
def test_small_narrow_values_that_are_kept_survive_later_steps(rng, dtype):
    def steps(xs):
        kept = []
        for x in xs:
            half = (x + x * x) / 2
            kept += [half, 1 / (x - half), x * (half - 1), (half + 1) * (half - x)]
        return kept

    shapes = [(70,), (3, 5), (), (33,), (2, 1, 16), (7,), (1025,), (17,), (31,), (64,), (1, 1)]
    arrays = [random_values(rng, shape, dtype) for shape in shapes]
    before = set_eager_count(4096)
    try:
        ours = tn.fuse(steps)([tensor(x, dtype) for x in arrays])
    finally:
        set_eager_count(before)
    with np.errstate(all="ignore"):
        wanted = steps([np.array(x, np.float32) for x in arrays])
    for got, want in zip(ours, wanted, strict=True):
        assert_matches(got, want, dtype)


@pytest.mark.parametrize("n", [4, N])
def test_a_narrow_result_is_rounded_after_its_readers(n):
    def f(a):
        y = a * 1100.5
        return y, y == y.max(), y.astype("float32")

    x = np.resize(np.float16([0.3, 0.7, 100, 0.1]), n)
    exact = x.astype("float32") * 1100.5
    y, is_greatest, wide = tn.fuse(f)(tensor(x, "float16"))
    assert_matches(y, exact, "float16")
    assert_matches(is_greatest, x == 100)
    assert_matches(wide, exact)


@pytest.mark.cpu_only
def test_large_results_share_a_pass_only_with_what_reads_the_same(rng):
    def f(a, b, c):
        doubled = a * 2
        return doubled + 1, b - 1, doubled * doubled, c + 3, b * 5

    arrays = [random_values(rng, (40_000,), "float32") for _ in "abc"]
    assert tn.fuse(f).explain(*map(tensor, arrays)).count("pass") == 3
    assert tn.fuse(f).explain(*(tensor(a[:N]) for a in arrays)).count("pass") == 1
    for got, want in zip(tn.fuse(f)(*map(tensor, arrays)), f(*arrays), strict=True):
        assert_matches(got, want)


def test_more_inputs_and_outputs_than_one_pass_takes(rng):
    arrays = [random_values(rng, (N,), "float32") for _ in range(70)]

    def f(parts):
        return [sum(part * k for k, part in enumerate(parts)), *(part + 1 for part in parts)]

    for got, want in zip(tn.fuse(f)([tensor(a) for a in arrays]), f(arrays), strict=True):
        assert_matches(got, want)


def test_a_loop_that_checks_its_value_does_not_start_again_each_time(x):
    def f(x):
        for _ in range(40):
            x = tn.cos(x)
            assert x.max() <= 1
        return x

    assert tn.fuse(f).explain(x).count("cos") <= 4 * 40
    assert_matches(tn.fuse(f)(x), host(f(x)))


def test_fused_functions_call_each_other(x):
    inner = tn.fuse(lambda x, *, k: x * k + 1)

    class Model:
        @tn.fuse
        def run(self, x):
            return inner(inner(x, k=2), k=x)

    assert allocated(Model().run, x) == 1
    assert_matches(Model().run(x), (host(x) * 2 + 1) * host(x) + 1)


@tn.fuse
def doubled(x):
    """Twice x."""
    return x * 2


def test_the_decorator_keeps_the_function_s_identity():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    with pytest.raises(TypeError, match="fuse"):
        tn.fuse(3)


def tripled(x, times=3):
    return x * times


def test_any_fused_function_pickles_if_its_function_does(x):
    for f in (tripled, functools.partial(tripled, times=3), tn.fuse(tripled)):
        for protocol in (2, 5):
            again = pickle.loads(pickle.dumps(tn.fuse(f), protocol))
            assert_matches(again(x), host(x) * 3)
            assert "multiply" in again.explain(x)
    assert_matches(copy.deepcopy(tn.fuse(lambda x: x * 3))(x), host(x) * 3)


@pytest.mark.once
@pytest.mark.cpu_only
def test_a_script_s_fused_function_pickles():
    code = """
        import pickle
        import tensorn as tn

        @tn.fuse
        def f(x):
            return x + 1

        print(*(pickle.loads(pickle.dumps(f, protocol))(tn.ones(())) for protocol in (2, 5, 5)))
    """
    assert run_python(code) == "2.0 2.0 2.0"


@pytest.mark.parametrize(
    "code",
    [
        "y + tn.ones(7)",
        "y & y",
        "n + 1000",
        "n ** -1",
        "n ** (n - 9)",
        "n.add_(y)",
        "n.copy_(y)",
        "y.add_(tn.ones((2, len(y))))",
        "tn.broadcast_to(y[0], y.shape).add_(y + 1)",
        "y.sum(axis=3)",
        "y + 'text'",
        "y.astype('nonsense')",
        "bool(y)",
    ],
)
def test_errors_are_the_unfused_ones_at_the_user_s_line(x, code):
    def f(x):
        exec(code, {"tn": tn, "y": x * 2, "n": (x * 0).astype(tn.int8) + 1})

    with pytest.raises(Exception) as unfused:
        f(x)
    with pytest.raises(unfused.type) as fused:
        tn.fuse(f)(x)
    assert str(fused.value) == str(unfused.value)
    assert "<string>" in [frame.filename for frame in traceback.extract_tb(fused.tb)]
    assert allocated(lambda: x * 2 + 1) == 2  # The recording has ended.


def test_threads_record_apart(rng):
    a = random_values(rng, (40_000,), "float32")
    x, barrier = tensor(a), threading.Barrier(4)

    @tn.fuse
    def f(k):
        y = x * k
        barrier.wait()
        return y + k, (y * y).max()

    with ThreadPoolExecutor(4) as pool:
        for k, (plus, most) in enumerate(pool.map(f, range(40))):
            assert_matches(plus, a * k + k)
            assert_matches(most, np.max((a * k) ** 2))


def test_another_thread_may_read_and_write(x):
    want = host(x) * 2

    @tn.fuse
    def f(x):
        y, z = x * 2, x * 2
        with ThreadPoolExecutor(2) as pool:
            copies = list(pool.map(tn.positive, [y] * 4))
            pool.submit(x.zero_).result()
        return [z, *copies]

    for got in f(x):
        assert_matches(got, want)


def test_no_memory_is_kept(x):
    f = tn.fuse(lambda x: [((x + k) * x).sum() + x for k in range(100)][-1])
    gc.collect()
    before = tn.default_pool().stats().in_use
    f(x)
    assert tn.default_pool().stats().in_use == before


ON_NUMBERS = [math.sin, lambda x: x if x > 0 else 0] if DEVICE == "cpu" else []


class TestApply:
    @pytest.mark.parametrize("shape", [(), (1,), (0, 2), (7, 3), (60, 50)], ids=str)
    @pytest.mark.parametrize("f", [lambda x: x * x + 1, lambda x: 2, lambda x: x, *ON_NUMBERS])
    def test_any_function(self, rng, shape, f):
        a = random_array(rng, shape, "float64").copy().T
        want = np.vectorize(f, otypes=[float])(a)
        t = tensor(a)
        assert t.apply_(f) is t
        assert_matches(t, want)

    def test_a_tensor_function_is_called_once_and_takes_no_memory(self, x):
        calls = []
        assert allocated(x.apply_, lambda v: calls.append(1) or tn.tanh(v) * v + 1) == 0
        assert len(calls) == 1

    def test_a_function_of_the_whole_tensor(self, x):
        want = host(x)[::-1] - host(x).max()
        assert_matches(x.apply_(lambda v: v[::-1] - v.max()), want)

    @pytest.mark.cpu_only
    def test_integers_get_python_integers(self):
        t = tn.asarray([1, 5, 20], dtype=tn.int64)
        assert t.apply_(math.factorial).tolist() == [1, 120, math.factorial(20)]

    @pytest.mark.parametrize(
        ("f", "error"),
        [
            (lambda v: v.add_(1)[99], IndexError),
            (lambda v: math.factorial(3 - v), ValueError),
            (lambda v: v * 0.5, TypeError),
            (math.sqrt, TypeError),
            (lambda v: int(v) * 100, OverflowError),
            (lambda v: None, TypeError),
            (lambda v: [int(v)] * 2, TypeError),
            (lambda v: tn.ones((2, 4), "int8") + v, ValueError),
            (3, TypeError),
        ],
    )
    @pytest.mark.cpu_only
    def test_a_failure_changes_nothing(self, f, error):
        t = tn.asarray([1, 2, 3, 4], dtype=tn.int8)
        with pytest.raises(error):
            t.apply_(f)
        assert t.tolist() == [1, 2, 3, 4]

    def test_a_read_only_tensor(self):
        with pytest.raises(ValueError, match="read-only"):
            tn.broadcast_to(tn.ones(1), (3,)).apply_(math.sin)

    def test_the_error_of_a_function_that_was_written_for_tensors(self):
        with pytest.raises((ValueError, TypeError)) as caught:
            tn.arange(5.0).apply_(lambda v: v + tn.ones(3))
        assert "(5,) and (3,)" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize("dtype", LOW)
def test_a_narrow_extreme_equals_one_of_the_values(rng, dtype):
    a = random_values(rng, (3, 700), dtype)
    want = a.astype(np.float32) * np.float32(1.1)

    @tn.fuse
    def f(a):
        y = a * 1.1
        return y == y.max(axis=1, keepdims=True), y.min()

    where, least = f(tensor(a, dtype))
    assert_matches(where, want == want.max(axis=1, keepdims=True))
    assert_matches(least, want.min(), dtype)


@pytest.mark.parametrize("dtype", LOW)
@pytest.mark.parametrize("viewed", ["extreme", "values"])
def test_narrow_values_and_their_extreme_are_rounded_together(rng, dtype, viewed, both_ways):
    @tn.fuse
    def f(a):
        y = a * 1.1
        top = y.max(axis=1, keepdims=True)
        return (y - top[...] if viewed == "extreme" else y[...] - top).max(axis=1)

    assert_matches(f(tensor(random_values(rng, (9, 70), dtype), dtype)), np.zeros(9), dtype)


def test_a_recorded_value_stays_as_it_is_when_its_operand_is_rounded(both_ways):
    @tn.fuse
    def f(x):
        y = x * 1.1
        rest = y - x - x * 0.1
        return rest.sum(), y.reshape(-1), rest.sum()

    before, _, after = f(tn.full(3, 101, "bfloat16"))
    assert before == after and abs(after) < 1e-3


@pytest.mark.parametrize("first", [9984, 1004, 101])
def test_the_gradient_of_a_narrow_logsumexp_that_is_written_out(first, both_ways):
    def f(x):
        y = x * 1.1
        top = y.max(1, keepdims=True)
        return (tn.log(tn.exp(y - top).sum(1, keepdims=True)) + top).sum()

    x = tn.asarray([[first, first * 0.995]], "bfloat16")
    weights = np.exp(1.1 * (host(x).astype(float) - first))
    assert_matches(tn.fuse(tn.grad(f))(x), 1.1 * weights / weights.sum(), "bfloat16", atol=0.02)


def test_a_comparison_guards_the_narrow_arithmetic_beside_it(both_ways):
    @tn.fuse
    def f(x):
        less, more = x * 0.999, x * 1.001
        return tn.where(less >= x, tn.sqrt(less - x), 0) + tn.where(more <= 1, tn.acos(more), 0)

    assert_matches(f(tn.ones(3, "bfloat16")), np.zeros(3), "bfloat16")


def test_a_small_narrow_value_of_strided_operands_can_be_stored_and_used(both_ways):
    def f(xp, column, row):
        gaps = column - row[::2]
        statistics = gaps.mean(), gaps.min(), gaps.max(), gaps.sum()
        return ((gaps * gaps + 1) * gaps + gaps).sum(0), *statistics

    arrays = np.array([[0.0], [6]]), np.arange(6.0)
    got = tn.fuse(f)(tn, *(tensor(x).astype("bfloat16") for x in arrays))
    for ours, want in zip(got, f(np, *arrays), strict=True):
        assert_matches(ours, want, "bfloat16")


@pytest.mark.parametrize("n", [3, N])
def test_a_narrow_value_that_would_overflow_is_not_finite(n):
    x = np.resize(np.float16([1, 300, -300]), n)
    assert_matches(tn.fuse(lambda x: tn.isfinite(x * 1000))(tensor(x, "float16")), x == 1)


def test_results_lie_in_memory_as_they_do_unfused():
    def f(x):
        return x.T / 2, x * 2, x.T - x[0]

    x = np.ones((40, 40))
    assert [t.strides for t in tn.fuse(f)(tensor(x))] == [a.strides for a in f(x)]


@pytest.mark.cpu_only
@pytest.mark.once
def test_small_writes_come_after_the_large_values_that_read_them():
    code = """
import numpy as np, tensorn as tn

def f(xp, small, large):
    early = large * small
    small += 1
    return early + small, xp.exp(small) * small[:, None]

small, large = np.arange(200.0) / 256, np.ones((200, 200))
got = tn.fuse(f)(tn, tn.Tensor(small), tn.Tensor(large))
print(all(np.allclose(a, b, 1e-14) for a, b in zip(got, f(np, small, large))))
"""
    assert run_python(code).strip() == "True"


@pytest.mark.cpu_only
@pytest.mark.once
@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((200, 200), "float64"), ((200, 1), "float64"), ((200,), "float16")]
)
def test_a_small_shared_argument_is_read_before_its_array_changes(shape, dtype, by_keyword):
    def f(other, box, small):
        array = box.pop()  # The arguments no longer lead to it.
        early = other * small
        array[:] = 5
        return early

    array, other = np.arange(200, dtype=dtype), np.ones(shape, dtype)
    want, small, other = other * array, tn.asarray(array), tn.Tensor(other)
    fused = functools.partial(tn.fuse(f), other, [array])
    np.testing.assert_array_equal(fused(small=small) if by_keyword else fused(small), want)


@pytest.mark.cpu_only
@pytest.mark.once
def test_an_array_that_was_taken_out_of_a_closure_is_still_found():
    arrays = [np.ones(N)]
    shared = tn.asarray(arrays[0])

    def f():
        array = arrays.pop()
        doubled = shared * 2
        array[:] = 5
        return doubled

    assert_matches(tn.fuse(f)(), np.full(N, 2.0))
