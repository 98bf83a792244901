"""grad, vjp, checkpoint and custom_vjp as users call them."""

import gc
import math
import pickle
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support import DEVICE

import tensorn as tn
from tensorn._core.dispatch import tracers_in_use
from tensorn._core.handle import is_differentiated

pytestmark = pytest.mark.once


class Pair(NamedTuple):
    first: object
    second: object


def in_use():
    return tn.default_pool().stats().in_use


def test_a_gradient_is_a_nest_like_its_argument():
    params = {"a": [tn.ones(2, tn.bfloat16), Pair(np.ones((1, 2), "f4"), 2.0)], "none": None}
    params["more"] = OrderedDict(unused=tn.ones(3), z=1j)

    def f(params):
        narrow, (array, number) = params["a"]
        return (narrow * array).sum() * number + abs(params["more"]["z"])

    grads = tn.grad(f)(params)
    narrow, pair = grads["a"]
    assert (narrow.dtype, narrow.tolist()) == (tn.bfloat16, [2, 2])
    assert (pair.first.dtype, pair.first.tolist(), pair.second.item()) == (tn.float32, [[2, 2]], 2)
    assert type(grads["more"]) is OrderedDict and grads["none"] is None
    assert (grads["more"]["unused"].tolist(), grads["more"]["z"].item()) == ([0, 0, 0], -1j)


def test_arguments_results_and_keywords():
    def f(x, n, y, *, scale):
        return x**n * y * scale, {"twice": 2 * x}

    (value, aux), grads = tn.value_and_grad(f, (-1, 0), has_aux=True)(2.0, 3, 5.0, scale=10)
    assert (value, aux["twice"], grads) == (400, 4, (80, 600))
    assert tn.grad(f, 2, has_aux=True)(2.0, 3, 5.0, scale=1)[0] == 8
    assert tn.grad(f).__name__ == "f"


def test_vjp_may_be_called_again_and_takes_nests():
    x = tn.asarray([1.0, 2])
    out, back, aux = tn.vjp(
        lambda x, y: ({"p": x * y, "n": x.argmax()}, "aux"), x, 3.0, has_aux=True
    )
    assert (out["p"].tolist(), aux) == ([3, 6], "aux")
    for _ in range(2):
        of_x, of_y = back({"n": None, "p": np.array([1.0, 10])})
        assert (of_x.tolist(), of_y.item()) == ([3, 30], 21)
    with pytest.raises(ValueError, match=r"shape \(3,\).*must have shape \(2,\)"):
        back({"n": None, "p": tn.ones(3)})
    with pytest.raises(ValueError, match="lacks the key 'p'"):
        back({"n": None})


def test_gradients_share_no_memory():
    g = tn.ones(3)
    grads = tn.vjp(lambda x, y: x + y, tn.ones(3), tn.ones(3))[1](g)
    grads += tn.grad(lambda x, y: (x + y).sum(), (0, 1))(g, g)
    for each in grads:
        each *= 2
    assert [each.tolist() for each in (*grads, g)] == [[2] * 3] * 4 + [[1] * 3]


@pytest.mark.any_device
def test_a_gradient_is_on_its_leafs_device():
    w = tn.ones(2, device=DEVICE)
    of_w, of_host = tn.grad(lambda w, x: (w * x.to(DEVICE)).sum().to("cpu"), (0, 1))(w, tn.ones(2))
    assert (of_w.device, str(of_host.device)) == (w.device, "cpu")
    assert of_w.tolist() == of_host.tolist() == [1, 1]


@pytest.mark.any_device
def test_numbers_and_arrays_follow_the_other_operands_as_they_do_without_grad():
    c = tn.full(2, 3.0, tn.float32, device=DEVICE)

    def f(s, w):
        return (c * (2 * s + 1) * w.T).sum()

    value, (of_s, of_w) = tn.value_and_grad(f, (0, 1))(2.0, np.ones(2, np.float32))
    assert (value.dtype, value.device, value.item()) == (tn.float32, c.device, 30)
    assert (of_s.dtype, str(of_s.device), of_s.item()) == (tn.float64, "cpu", 12)
    assert (str(of_w.device), of_w.tolist()) == ("cpu", [15, 15])
    assert tn.grad(tn.grad(tn.checkpoint(lambda s: (c * s * s).sum())))(2.0).item() == 12


def test_derivatives_nest():
    assert tn.grad(tn.grad(tn.grad(tn.sin)))(0.5).item() == pytest.approx(-math.cos(0.5))
    assert tn.grad(lambda x: x * tn.grad(lambda y: x + y)(1.0))(3.0) == 1


def test_the_function_is_ordinary_python(capsys):
    def f(x):
        print(x, repr(x), f"{x.sum():.1f}", float(x[0]), x.tolist())
        assert "<" in x._repr_html_()
        while x.sum() < 10:
            x = x * 2
        return np.sum(np.sin(x))

    np.testing.assert_allclose(tn.grad(f)(tn.asarray([1.0, 2])), 4 * np.cos([4, 8]))
    assert capsys.readouterr().out.startswith("[1. 2.] Tensor([1., 2.]) 3.0 1.0")


def test_what_leaves_the_function_is_a_constant():
    kept = []
    tn.grad(lambda x: (kept.append(x * 2), kept[0])[1])(1.0)
    assert tn.grad(lambda x: x * kept[0])(5.0) == 2
    assert kept[0].numpy() == 2


def test_stop_gradient():
    assert tn.grad(lambda x: x * tn.stop_gradient({"x": [x]})["x"][0])(3.0) == 3
    assert tn.grad(tn.grad(lambda x: x * x * tn.stop_gradient(x)))(3.0) == 6
    assert tn.grad(lambda x: x * np.asarray(tn.stop_gradient(x)))(3.0) == 3


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            "tn.grad(sum)({'a': [1.0, tn.arange(2)]})",
            TypeError,
            r"args\[0\]\['a'\]\[1\] is a tensor",
        ),
        ("tn.grad(tn.sin)(1)", TypeError, r"args\[0\] is int"),
        ("tn.grad(tn.sin)(x)", TypeError, r"one real float, got shape \(2,\)"),
        ("tn.grad(lambda x: x * 1j)(1.0)", TypeError, "complex128"),
        ("tn.grad(lambda x: (x, 1))(1.0)", TypeError, "has_aux"),
        ("tn.grad(tn.sin, has_aux=True)(1.0)", TypeError, "a pair"),
        ("tn.grad(math.sin)(1.0)", TypeError, "plain number"),
        ("tn.grad(tn.Tensor.item)(1.0)", TypeError, "lost its link"),
        ("tn.grad(tn.sin, 1)(1.0)", TypeError, "argnums is 1"),
        ("tn.grad(tn.sin, 1.0)", TypeError, "second call"),
        ("tn.grad(tn.add, (0, -2))(1.0, 1.0)", ValueError, "twice"),
        ("tn.grad(x)", TypeError, "needs a function"),
    ],
)
def test_wrong_calls(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"tn": tn, "math": math, "x": tn.ones(2)})


@pytest.mark.parametrize(
    "source",
    [
        *("x.numpy()", "np.asarray(x)", "np.array([x[0], x[1]])", "np.from_dlpack(x)", "x.storage"),
        *("memoryview(x)", "x.view('int64').view('float64')", "(x * 1).apply_(math.sin)"),
        *("tn.matmul(x, x, scale=x[0])", "tn.layer_norm(x, eps=x[0])", "np.float64(x[0])"),
        *("math.exp(x[0] * float(1)) * x", "pickle.loads(pickle.dumps(x))", "x.serialize()"),
        "tn.checkpoint(lambda x: tn.nextafter(x.astype('float16'), 9.0))(x)",
    ],
)
def test_a_gradient_is_never_silently_lost(source):
    scope = {"tn": tn, "np": np, "math": math, "pickle": pickle}
    with pytest.raises(TypeError, match="grad"):
        tn.grad(eval(f"lambda x: tn.sum({source})", scope))(tn.ones(2))


def test_another_thread_may_not_compute_on_what_is_differentiated():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(tn.sum, x).result()

    with pytest.raises(TypeError, match="sum: another thread is differentiating"):
        tn.grad(f)(tn.ones(2))


def test_threads_differentiate_at_once():
    x, together = tn.linspace(0, 1, 20_000), threading.Barrier(4, timeout=60)

    def f(x, k):
        together.wait()
        y = tn.sin(x * k)
        y[::2] *= 2
        return y.sum()

    def work(k):
        return [tn.grad(f)(x, k) for _ in range(5)][-1]

    with ThreadPoolExecutor(4) as pool:
        for k, g in enumerate(pool.map(work, range(4))):
            np.testing.assert_allclose(g, k * np.cos(x.numpy() * k) * ([2, 1] * 10_000), atol=1e-12)


@pytest.mark.any_device
@pytest.mark.parametrize("nesting", ["grad of fuse", "fuse of grad"])
def test_fuse_nests_either_way(nesting, rng):
    def f(x, w):
        y = tn.exp(x * w)
        y += 1
        return tn.log(y).sum()

    x, w = rng.normal(size=(2, 5000))
    both = tn.grad(tn.fuse(f)) if nesting == "grad of fuse" else tn.fuse(tn.grad(f))
    got = both(tn.array(x, device=DEVICE), tn.array(w, device=DEVICE))
    np.testing.assert_allclose(got.tolist(), w / (1 + np.exp(-x * w)))


def chain(x, length=20):
    for _ in range(length):
        x = tn.sin(x)
    return x


def test_an_exception_leaves_no_tape():
    x, kept = tn.ones(100_000), []

    def f(x):
        kept.append(chain(x))
        return tn.checkpoint(lambda y: (chain(y), 1 / 0))(kept[0])

    gc.disable()
    try:
        before = in_use()
        with pytest.raises(ZeroDivisionError):
            tn.grad(f)(x)
        assert not tracers_in_use() and not is_differentiated(kept.pop())
        assert in_use() == before
    finally:
        gc.enable()


def test_only_what_is_needed_is_saved_and_it_is_freed_on_the_way_back():
    x, seen = tn.ones(1 << 17), {}

    @tn.custom_vjp
    def probe(x):
        return x

    probe.defvjp(lambda x: (x, None), lambda _, g: (seen.update(back=in_use()), (g,))[1])

    def f(x):
        y = chain(probe(x))
        seen["saved"] = in_use()
        for _ in range(20):
            y = (y + 1) * 2 - y
        seen["linear"] = in_use()
        return y.sum()

    before = in_use()
    tn.grad(f)(x)
    sizes = {name: (used - before) // x.nbytes for name, used in seen.items()}
    assert sizes["saved"] == 21 and sizes["linear"] <= 22 and sizes["back"] <= 2


def test_memory_is_flat_over_many_steps():
    def f(w):
        y = tn.tanh(w)
        y[0] = 0
        return y.sum()

    w, step = tn.ones(3), tn.grad(f)
    step(w)
    gc.collect()
    gc.disable()  # Nothing may wait for the collector.
    try:
        before, objects = in_use(), len(gc.get_objects())
        for _ in range(10_000):
            w -= 0.01 * step(w)
        assert in_use() == before and len(gc.get_objects()) < objects + 100
    finally:
        gc.enable()


def test_a_checkpoint_saves_only_its_inputs():
    x, used = tn.full(1 << 17, 0.5), []

    def f(x, wrap):
        for _ in range(4):
            x = wrap(lambda x: chain(x, 5))(x)
        used.append(in_use())
        return x.sum()

    before = in_use()
    grads = [tn.grad(f)(x, wrap).sum().item() for wrap in (tn.checkpoint, lambda f: f)]
    assert [(each - before) // x.nbytes for each in used] == [4, 20]
    assert grads[0] == grads[1]


def test_a_checkpoint_keeps_its_random_numbers_closures_and_effects():
    drawn = []

    def f(x, w):
        def block(x):
            drawn.append(tn.randn(3))
            return {"y": tn.checkpoint(tn.sin)(x * drawn[-1]) * w}

        return tn.checkpoint(block)(x)["y"].sum()

    of_x, of_w = tn.grad(f, (0, 1))(tn.ones(3), 2.0)
    (noise,) = map(np.asarray, drawn)
    np.testing.assert_allclose(of_x, 2 * noise * np.cos(noise))
    assert of_w.item() == pytest.approx(np.sin(noise).sum())
    assert tn.grad(tn.grad(tn.checkpoint(tn.sin)))(0.5).item() == pytest.approx(-math.sin(0.5))


@tn.custom_vjp
def sine(x, scale=1.0):
    return np.sin(np.asarray(x)) * scale


sine.defvjp(
    lambda x, scale: (sine(x, scale), (x, scale)),
    lambda saved, g: (g * tn.cos(saved[0]) * saved[1], None),
)


def test_a_custom_rule_may_use_numpy_nest_and_be_checkpointed():
    assert sine(0.5) == np.sin(0.5)
    assert tn.grad(lambda x: sine(x, scale=3.0))(0.5).item() == pytest.approx(3 * math.cos(0.5))
    assert tn.grad(tn.grad(sine))(0.5).item() == pytest.approx(-math.sin(0.5))
    twice = tn.checkpoint(lambda x: 2 * sine(x * 2))
    assert tn.grad(twice)(0.5).item() == pytest.approx(4 * math.cos(1))


def test_a_custom_rule_with_nests():
    @tn.custom_vjp
    def reverse(params):
        return params["x"], params["x"] * 2

    reverse.defvjp(lambda p: (reverse(p), None), lambda _, g: ({"x": -g[0] - g[1] - 1},))

    def f(x):
        y = reverse({"x": x})[0]
        y *= 3
        return (y + x).sum()

    x = tn.ones(2)
    assert tn.grad(f)(x).tolist() == [-3, -3] and x.tolist() == [1, 1]


def test_faults_in_a_custom_rule_are_named():
    def with_rule(fwd, bwd):
        f = tn.custom_vjp(lambda x: x)
        f.defvjp(fwd, bwd)
        return f

    with pytest.raises(TypeError, match="defvjp"):
        tn.grad(tn.custom_vjp(lambda x: x))(1.0)
    with pytest.raises(TypeError, match=r"\(result, saved\)"):
        tn.grad(with_rule(lambda x: x, print))(1.0)
    with pytest.raises(TypeError, match="a tuple of 1"):
        tn.grad(with_rule(lambda x: (x, None), lambda _, g: g))(1.0)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        tn.grad(with_rule(lambda x: (x, None), lambda _, g: (tn.ones(2),)))(1.0)
    with pytest.raises(TypeError, match="not among its arguments"):
        tn.grad(lambda y: with_rule(lambda x: (x * y, None), print)(y))(1.0)
