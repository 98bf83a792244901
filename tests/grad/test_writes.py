"""Writes and views. NumPy runs the same programs, and its finite differences are the answers."""

import numpy as np
import pytest
from gradient_support import check_gradient
from support import DEVICE, described, few, host, pick, tensor

import tensorn as tn

pytestmark = [pytest.mark.once, pytest.mark.any_device]

# Each gives a (3, 3) tensor, or changes one. A and B are earlier ones, and `big` is (6, 6).
VALUES = """
A.T; A[::-1]; A[:, ::-1]; A[...]; A.reshape(9).reshape(3, 3); big[1:4, 2:5]; big[::2, ::2]
big[3:, :3]; A * B; A + B; xp.sin(A); xp.tanh(A); A @ B / 3; A.copy(); xp.zeros_like(A)
A[[2, 0, 2]]; xp.where(A.real > 0, A, B); A - B.mean(0); xp.stack([A[0], B[1], A[:, 2]])
xp.exp(A / 4)
"""
WRITES = """
A += B; A *= xp.cos(B); A -= 1; A[0] = B[:, 1]; A[1:, :2] = B[:2, 1:]; A[...] = 0.5
A[1, 1] = B[0, 2]; A[[0, 2, 0]] = B.copy(); A[B.real > 0] = 0.25; A[A.real > 0] *= 2
A[:, 0] += B[2]; A[...] = B.T; xp.multiply(A, B, out=A); xp.tanh(B, out=A)
xp.sum(B * 1, axis=0, out=A[1]); big[2] = A[0, 0]; A[2] = A[1] * A[0]; A[0, 1] *= A[2, 2]
xp.matmul(B, B / 3, out=A); big[1:] -= big[:-1] / 2; A.real[0] = B[1].imag
A[[1, 1], [0, 2]] += B[0, :2]
"""
VALUES, WRITES = (text.strip().replace("\n", "; ").split("; ") for text in (VALUES, WRITES))


def random_program(rng):
    names, steps = ["x", "y"], ["big = xp.zeros((6, 6), x.dtype, device=x.device)", "y = y * 1"]
    for number in range(rng.integers(4, 16)):
        is_write = rng.random() < 0.5
        line = pick(rng, WRITES if is_write else VALUES)
        line = line.replace("A", pick(rng, names)).replace("B", pick(rng, names))
        steps.append(line if is_write else f"v{number} = {line}")
        names += [] if is_write else [f"v{number}"]
    kept = [name for name in names if rng.random() < 0.6]
    steps.append(f"return xp.stack([{', '.join([*kept, 'big[1:4, 1:4]', names[-1]])}])")
    return "def f(x, y):\n    " + "\n    ".join(steps)


def compiled(source, xp):
    exec(source, scope := {"xp": xp})
    return scope["f"]


def by_differences(f, arrays, k):
    """A gradient in JAX's convention."""
    g = np.zeros_like(arrays[k])
    for unit in (1, 1j) if g.dtype.kind == "c" else (1,):
        for at in np.ndindex(g.shape):
            ends = []
            for step in (1e-6, -1e-6):
                moved = [x.copy() for x in arrays]
                moved[k][at] += step * unit
                ends.append(f(*moved))
            g[at] += (ends[0] - ends[1]) / 2e-6 * np.conj(unit)
    return g


WRAPPERS = {
    "plain": lambda f: f,
    "checkpoint": tn.checkpoint,
    "fuse": lambda f: lambda *args: explained(f, args),
}


def explained(f, args):
    """Explaining makes even small tensors lazy."""
    results = []
    tn.fuse(lambda: results.append(f(*args))).explain()
    return results[0]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_random_programs(wrapper, dtype, rng):
    for _ in few(range(20)):
        source = random_program(rng)
        arrays = [(rng.normal(size=(3, 3, 2)) @ [1, 0.3j]) for _ in "xy"]
        arrays = [x if dtype == "complex128" else x.real.copy() for x in arrays]
        theirs, ours = compiled(source, np), WRAPPERS[wrapper](compiled(source, tn))
        weights = rng.normal(size=theirs(*[x.copy() for x in arrays]).shape)

        def loss(f, weights=weights):
            return lambda *args: (f(*args) * weights).real.sum()

        with described(source):
            given = [tn.array(x, device=DEVICE) for x in arrays]
            value, grads = tn.value_and_grad(loss(ours), (0, 1))(*given)
            changed = [x.copy() for x in arrays]
            assert value.item() == pytest.approx(loss(theirs)(*changed))
            np.testing.assert_allclose(host(given[0]), changed[0])
            for k, g in enumerate(grads):
                want = by_differences(loss(theirs), arrays, k)
                np.testing.assert_allclose(host(g), want, atol=1e-5 * (1 + np.abs(want).max()))


@pytest.mark.cpu_only
def test_second_derivatives_of_random_programs(rng):
    for _ in range(25):
        with described(source := random_program(rng)):
            f = compiled(source, tn)
            arrays = rng.normal(size=(2, 3, 3))

            def on_copies(x, y, f=f):  # Whether a reshape is a view depends on the layout.
                return f(x.clone(), y.clone())

            check_gradient(on_copies, *arrays, rng=rng, order=2, tolerance=1e-4)


def test_a_view_from_before_the_call_sees_what_is_written():
    cache = tn.zeros(4, device=DEVICE)
    tail = cache[2:]

    def f(x):
        cache[1:3] = x * x
        return (tail * 3).sum()

    assert tn.grad(f)(tensor(np.array([1.0, 2]))).tolist() == [0, 12]
    assert cache.tolist() == [0, 1, 4, 0]


def test_a_constant_that_changes_after_its_use_is_copied():
    def f(x):
        scale, rows = tn.asarray([2.0, 3], device=DEVICE), tn.asarray([0, 0], device=DEVICE)
        total = (x * scale).sum() + x[rows].sum()
        scale[...], rows[...] = 0, 1
        return total

    assert tn.grad(f)(tn.ones(2, device=DEVICE)).tolist() == [4, 3]


@pytest.mark.cpu_only
@pytest.mark.parametrize("shared", ["inside", "before", "lent before", "lent after"])
def test_a_constant_that_numpy_changes_is_copied(shared):
    array = np.array([2.0, 3])
    t = tn.asarray(array) if shared == "before" else tn.array(array)
    array = t.numpy() if shared == "lent before" else array

    def f(x):
        total = (x * (array if shared == "inside" else t)).sum()
        (t.numpy() if shared == "lent after" else array)[:] = 0
        return total

    assert tn.grad(f)(tn.ones(2)).tolist() == [2, 3]


@pytest.mark.cpu_only
def test_what_changes_after_vjp_is_copied_or_refused():
    x, scale = tn.zeros(2), tn.full(2, 3.0)
    y, back = tn.vjp(lambda x: tn.exp(x * scale), x)
    y += 5
    scale.numpy()[:] = 0
    assert back(tn.ones(2))[0].tolist() == [3, 3]
    back = tn.vjp(tn.sin, x)[1]
    x += 1
    with pytest.raises(RuntimeError, match="sin saved"):
        back(tn.ones(2))


@pytest.mark.cpu_only
def test_writes_that_would_lose_a_gradient_are_refused():
    def into_array(x):
        total = np.zeros(2)
        total += x
        return tn.sum(total)

    def into_element(x):
        total = np.zeros(2)
        total[0] = x[0]
        return tn.sum(total)

    def changes_argument(y, other):
        y[0] = 0
        return (y * other).sum()

    x = tn.ones(2)
    with pytest.raises(TypeError, match="NumPy or another library"):
        tn.grad(into_array)(x)
    with pytest.raises((TypeError, ValueError), match=r"being differentiated|sequence"):
        tn.grad(into_element)(x)
    with pytest.raises(ValueError, match="was to be a constant"):
        tn.grad(changes_argument)(x, x)
    with pytest.raises(ValueError, match="two of the arguments share"):
        tn.grad(changes_argument, (0, 1))(x, x)


@pytest.mark.cpu_only
def test_a_long_loop_over_elements():
    def f(x):
        y = tn.zeros(x.size)
        for k in range(1, x.size):
            y[k] = 0.999 * y[k - 1] + x[k]
        return y[-1]

    want = 0.999 ** np.arange(3000)[::-1]
    np.testing.assert_allclose(tn.grad(f)(tn.ones(3000))[1:], want[1:])


@pytest.mark.cpu_only
@pytest.mark.parametrize("wrap", [lambda f: f, tn.checkpoint])
def test_options_that_change_after_their_use_are_copied(wrap):
    def f(x):
        start, order, scale = tn.array(0), [1, 0], np.array(3.0)
        y = tn.matmul(x[start : start + 1].transpose(order), tn.ones((1, 1)), scale=scale)
        start += 1
        order.reverse()
        scale *= 2
        return y[1, 0]

    assert tn.grad(wrap(f))(tn.ones((2, 2))).tolist() == [[0, 3], [0, 0]]


@pytest.mark.cpu_only
def test_an_array_that_a_custom_rule_saves_keeps_its_values():
    sine = tn.custom_vjp(lambda x, *, unused=1: tn.sin(x))
    sine.defvjp(lambda a: (np.sin(a.numpy()), a.numpy()), lambda a, g: (g * np.cos(a),))

    def f(x):
        y = x * 1
        z = sine(y)
        y *= 2
        return z.sum()

    np.testing.assert_allclose(tn.grad(f)(tn.ones(2)), np.cos([1, 1]))
