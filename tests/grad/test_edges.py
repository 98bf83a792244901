"""Gradients at ties, poles and unselected elements. The answers are worked out by hand."""

import math

import numpy as np
import pytest
from support import DEVICE, assert_matches, host

import tensorn as tn

pytestmark = [pytest.mark.once, pytest.mark.any_device]
inf, nan = math.inf, math.nan


def put(y, key, value):
    y[key] = value
    return y


def const(values):
    return tn.asarray(values, "float64", device=DEVICE)


EDGES = [
    ("tn.where(x > 0, tn.sqrt(x), 0)", [-4, 9], [0, 1 / 6]),
    ("tn.where(x < 20, tn.log1p(tn.exp(x)), x)", [0, 800], [0.5, 1]),
    ("tn.where(x != 0, tn.sin(x) / x, 1)", [0, math.pi], [0, -1 / math.pi]),
    ("tn.where(x > 0, tn.log(x) * x[1], 0)", [0, 1], [0, 1]),
    ("tn.where(x.T > 0, tn.sqrt(x).T.reshape(2, 1), 0)", [[-1, 4]], [[0, 0.25]]),
    ("tn.where(x[:, 0] > 0, tn.log(x).sum(1), 0)", [[0, 1], [2, 4]], [[0, 0], [0.5, 0.25]]),
    ("tn.where([False, True], const([[nan, 1], [2, 3]]) @ x, 0)", [1, 1], [2, 3]),
    ("tn.where([[0], [1]], tn.linear(const([[inf, 1], [2, 3]]), x), 0)", [[1, 1]], [[2, 3]]),
    ("tn.where([0, 1], tn.einsum('ij,j', const([[nan, 1], [2, 3]]), x), 0)", [1, 1], [2, 3]),
    ("tn.where([1, 1, 0], tn.cumprod(x), 0)", [2, 3, nan], [4, 2, 0]),
    ("tn.sqrt(x)[1:]", [0, 4], [0, 0.25]),
    ("tn.log(x)[x > 0]", [0, 4], [0, 0.25]),
    ("tn.maximum(tn.log(x), -100)", [0, 4], [0, 0.25]),
    ("put(x * tn.log(x), x == 0, 0)", [0, 1], [0, 1]),
    ("put(tn.sqrt(x), 0, 0)", [0, 4], [0, 0.25]),
    ("tn.where(x > 0, put(x * 0, ..., tn.sqrt(x)), 0)", [-1, 4], [0, 0.25]),
    ("put(x * const([nan, 1]), 0, 0)", [1, 1], [0, 1]),
    ("x.std()", [0.1, 0.1, 0.1], [0, 0, 0]),
    (
        "x.astype('float8_e4m3fn').astype('float32') * const([2**-20, 1000])",
        [1, 1],
        [2**-20, 1000],
    ),
    # A NaN that belongs to what is selected stays.
    ("tn.sqrt(x)", [0, 4, -1], [inf, 0.25, nan]),
    ("tn.where(x < 1, tn.sqrt(x), 0)", [-1, 4], [nan, 0]),
    ("tn.where(x < 1, tn.sqrt(x) ** 2, 0)", [0, 4], [nan, 0]),
    ("tn.where(x > 0, y := tn.sqrt(x), 0) + y", [-1, 4], [nan, 0.5]),
    ("x * nan", [1], [nan]),
    ("tn.norm(x, axis=1)", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    ("x.std(1)", [[2, 2], [1, 3]], [[0, 0], [-0.5, 0.5]]),
    ("tn.linalg.vector_norm(x, ord=3)", [0, 0], [0, 0]),
    ("tn.hypot(x, x) + abs(x)", [0], [0]),
    ("x.max()", [7, 2, 7], [0.5, 0, 0.5]),
    ("x.min()", [7, nan, 1], [0, 1, 0]),
    ("tn.fmax(x, const([float('nan'), 5]))", [2, 2], [1, 0]),
    ("tn.fmin(3.0, x)", [float("nan"), 2], [0, 1]),
    ("tn.nansum(x * const([3, 5]))", [2, nan], [3, 0]),
    ("tn.nan_to_num(x)", [2, nan, float("inf")], [1, 0, 0]),
    ("tn.heaviside(const([0, 5]), x) + tn.heaviside(x, 1)", [2, 2], [1, 0]),
    ("tn.maximum(x, x[::-1]) * const([1, 3])", [2, 2], [2, 2]),
    ("tn.clip(x, 0, None) + tn.clip(x, None, 0)", [0], [1]),
    ("tn.clip(x, 0, 1)", [0, 1, 2, 0.5], [0.5, 0.5, 0, 1]),
    ("tn.relu(x)", [0, -1, 1], [0, 0, 1]),
    ("const([0, 3]) ** x", [2, 2], [0, 9 * math.log(3)]),
    ("x ** 0 + x ** const([0, 0])", [0, 2], [0, 0]),
    ("x.prod(1)", [[5, 0, 3], [0, 4, 0]], [[0, 15, 0], [0, 0, 0]]),
    ("tn.logsumexp(x)", [1e30, 1e30, -inf], [0.5, 0.5, 0]),
    ("tn.gelu(x) + tn.gelu(x, 'tanh') + tn.silu(x) + tn.elu(x)", [-1e4, 1e4], [0, 4]),
    ("x[[2, 0, 2, 2]] * const([1, 2, 3, 4])", [1, 1, 1], [2, 0, 8]),
    ("put(const([0, 0]), [1, 1], x) * const([2, 5])", [3, 4], [0, 5]),
    ("((y := x * 3).tolist(), y * y)[1]", [1, 2], [18, 36]),
    ("tn.exp(x).add_(1)", [0], [1]),
    ("x.astype('int32') * x", [2.5], [2]),
    ("x.astype('float8_e4m3fn', saturate=True).astype('float64')", [1, 1000], [1, 0]),
    ("x * tn.grad(lambda y: (x * y).sum())(x)", [5], [10]),
    ("tn.attention(x, x, x, [[True, True], [False, False]])", [[0], [1]], [[0.75], [0.5]]),
]


@pytest.mark.parametrize(("source", "at", "want"), EDGES)
def test_an_edge(source, at, want):
    f = eval(f"lambda x: ({source}).sum()")
    assert_matches(tn.grad(f)(const(at)), np.array(want, float), rtol=1e-12, atol=1e-15)


@pytest.mark.cpu_only
@pytest.mark.parametrize("wrap", [tn.fuse, tn.checkpoint])
@pytest.mark.parametrize(("source", "at", "want"), EDGES)
def test_an_edge_within_another_transformation(source, at, want, wrap):
    inner = wrap(eval(f"lambda x: ({source}).sum()"))
    got = tn.grad(inner)(const(at))
    assert_matches(got, np.array(want, float), rtol=1e-12, atol=1e-15)


@pytest.mark.cpu_only
def test_where_protects_across_the_edge_of_a_checkpoint():
    def f(x):
        return tn.where(x > 0, tn.checkpoint(tn.sqrt)(x), 0).sum()

    def g(x):
        return tn.checkpoint(lambda root: tn.where(x > 0, root, 0))(tn.sqrt(x)).sum()

    assert tn.grad(f)(const([-1, 4])).tolist() == tn.grad(g)(const([-1, 4])).tolist() == [0, 0.25]


@pytest.mark.cpu_only
@pytest.mark.parametrize("use", ["x.astype('float32').sum()", "x[0]", "x[[0]].sum()", "x.sum()"])
def test_low_precision_gradients_are_summed_in_float32(use):
    def f(x):
        return sum(eval(use, {"x": x}).astype("float32") for _ in range(1000))

    assert_matches(tn.grad(f)(tn.ones(1, tn.bfloat16)), [1000], "bfloat16")


@pytest.mark.cpu_only
def test_the_bits_do_not_depend_on_the_thread_count(rng, restore_threads):
    def f(table, w):
        h = tn.gelu(tn.linear(table[rows], w, w[0]))
        return tn.logsumexp(h, -1).sum() + h.std() + (h * w[1]).max(0).sum()

    rows = rng.integers(50, size=3000)
    arguments = [rng.standard_normal(shape, np.float32) for shape in [(50, 96), (96, 96)]]
    found = set()
    for count in (1, 2, 5):
        tn.set_num_threads(count)
        found.add(tuple(host(g).tobytes() for g in tn.grad(f, (0, 1))(*arguments)))
    assert len(found) == 1


@pytest.mark.cpu_only
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("padding", [nan, inf])
@pytest.mark.parametrize("wrap", [lambda f: f, tn.checkpoint, tn.fuse])
def test_an_ignored_row_adds_nothing_whatever_made_its_logits(rng, wrap, padding, reduction):
    def loss(w, v):
        return tn.cross_entropy(tn.linear(x @ w, v), labels, reduction=reduction).sum()

    x, w, v = (rng.standard_normal(shape) for shape in [(2, 3, 4), (4, 5), (6, 5)])
    labels = np.array([[0, -100, 5], [2, 1, -100]])
    x[0, 1] = padding
    rows = x[labels >= 0]
    chances = np.exp(rows @ w @ v.T)
    errors = chances / chances.sum(1, keepdims=True) - np.eye(6)[labels[labels >= 0]]
    errors /= len(rows) if reduction == "mean" else 1
    of_w, of_v = tn.grad(wrap(loss), (0, 1))(w, v)
    np.testing.assert_allclose(host(of_w), rows.T @ errors @ v, atol=1e-12)
    np.testing.assert_allclose(host(of_v), errors.T @ rows @ w, atol=1e-12)


@pytest.mark.parametrize("columns", [1, 2, 9])
def test_a_matrix_times_a_batch(rng, columns):
    w, x = rng.normal(size=(7, 6)), rng.normal(size=(2, 3, 6, columns))
    g = rng.normal(size=(2, 3, 7, columns))
    got = tn.grad(lambda w: ((w @ const(x)) * const(g)).sum())(const(w))
    assert_matches(got, np.einsum("abik,abjk->ij", g, x), rtol=1e-12, atol=1e-12)
    chosen = rng.random(g.shape) < 0.5
    chosen[0, 0] = False
    want = np.einsum("abik,abjk->ij", chosen, x)
    x[0, 0, 0] = nan
    got = tn.grad(lambda w: tn.where(chosen, w @ const(x), 0).sum())(const(w))
    assert_matches(got, want, rtol=1e-12, atol=1e-12)
