"""The rules that differentiate the layers along rows, and those layers' arguments."""

import pickle

import numpy as np
import pytest
from gradient_support import check_gradient

import tensorn as tn
from tensorn._core.layers.training import cross_entropy, dropout, group_norm, rope

pytestmark = pytest.mark.once
LABELS = np.array([[1, -100, 3], [0, 2, 2]])
X, ROW, CHANNELS = (2, 3, 4), (4,), (3,)
LAYERS = {
    "softmax": (lambda x: tn.softmax(x, 1), [X]),
    "log_softmax": (tn.log_softmax, [X]),
    "softmax of a number": (lambda x: tn.softmax(x) * x, [()]),
    "layer_norm": (tn.layer_norm, [X, ROW, ROW]),
    "layer_norm with a bias": (lambda x, b: tn.layer_norm(x, None, b), [ROW, ROW]),
    "rms_norm": (tn.rms_norm, [X, ROW]),
    "bare rms_norm": (tn.rms_norm, [X]),
    "group_norm": (lambda x, w, b: group_norm(x, 3, w, b), [X, CHANNELS, CHANNELS]),
    "bare group_norm": (lambda x: group_norm(x, 1), [X]),
    "cross_entropy": (lambda x: cross_entropy(x, LABELS, label_smoothing=0.2) ** 2, [X]),
    "each cross_entropy": (lambda x: cross_entropy(x, LABELS, reduction="none") ** 2, [X]),
    "dropout": (lambda x: dropout(x, 0.3, rng=1) ** 2, [X]),
    "rope": (lambda x, p: rope(x, p, base=9), [X, CHANNELS]),
    "part rope": (lambda x, p, f: rope(x, p, frequencies=f, interleaved=True), [X, (2, 1), (1,)]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_two_derivatives_match_finite_differences(name, rng):
    f, shapes = LAYERS[name]
    check_gradient(f, *[rng.standard_normal(shape) for shape in shapes], rng=rng, order=2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", [name for name in LAYERS if LAYERS[name][1][0] == X])
def test_a_sample_that_is_not_selected_adds_no_nan(name, bad, rng):
    f, shapes = LAYERS[name]
    arrays = [rng.standard_normal(shape) for shape in shapes]

    def loss(*args):
        y = f(*args)
        return tn.where(tn.arange(2) == 0, y.T, 0).sum() if y.ndim else args[0][0].sum()

    gradient = tn.grad(loss, tuple(range(len(arrays))))
    want = gradient(*arrays)
    arrays[0][1, 1] = bad
    for got, expected in zip(gradient(*arrays), want, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-14, equal_nan=False)


def test_a_constant_row_that_is_not_selected_needs_no_eps(rng):
    x, weight = np.stack([rng.standard_normal(4), np.ones(4)]), rng.standard_normal(4)
    gradient = tn.grad(lambda x, w: tn.layer_norm(x, w, eps=0)[0, 1], (0, 1))
    of_x, of_weight = gradient(x, weight)
    np.testing.assert_array_equal(of_weight, gradient(x[:1], weight)[1])
    assert not of_x[1].any()


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (2, 4, 0)])
def test_gradients_of_empty_inputs(shape):
    def loss(x, w):
        return (tn.softmax(group_norm(x, 2, w, w)) + dropout(rope(x, 1))).sum()

    of_x, of_weight = tn.grad(loss, (0, 1))(tn.ones(shape), tn.ones(shape[1]))
    assert of_x.shape == shape and of_weight.tolist() == [0] * shape[1]


def test_dropout_draws_from_its_generator():
    x, generator = tn.ones(40_000), np.random.default_rng(0)
    first, second = dropout(x, 0.25, rng=generator), dropout(x, 0.25, rng=generator)
    assert abs(((first == 0) & (second == 0)).mean().item() - 1 / 16) < 0.006
    assert tn.array_equal(first, dropout(x, 0.25, rng=np.random.default_rng(0)))
    assert not tn.array_equal(dropout(x), dropout(x))
    assert not dropout(x, 1).any()
    y, of_x = tn.vjp(tn.checkpoint(lambda t: dropout(t, rng=generator)), x)
    assert tn.array_equal(of_x(x)[0], y)


def test_topk_names_its_results():
    top = pickle.loads(pickle.dumps(tn.topk([3.0, 9.0, 4.0], 2)))
    assert (top.values.tolist(), top.indices.tolist()) == ([9, 4], [1, 2])
    assert tn.grad(lambda x: tn.topk(x, 1).values.sum())(np.arange(2.0)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rope(x, [0, 1, 2]), ValueError, r"rope: positions of shape \(3,\).*\(2,\)"),
        (lambda x: rope(x[:, :3], 0), ValueError, "rope: .* even"),
        (lambda x: rope(x, 0, frequencies=[1, 2, 3]), ValueError, "rope: .* 2 at most"),
        (lambda x: rope(x, 0, base=0), ValueError, "rope: base"),
        (lambda x: rope(x * 1j, 0), TypeError, "rope: the input must be real"),
        (lambda x: dropout(x, 1.5), ValueError, "dropout: p must be from 0 to 1"),
        (lambda x: dropout(x, rng=-1), ValueError, "dropout: rng"),
        (lambda x: dropout(x, rng="a"), TypeError, "dropout: rng"),
        (lambda x: group_norm(x, 3), ValueError, r"group_norm: the 4 channels .* 3 groups"),
        (lambda x: group_norm(x, 0), ValueError, "group_norm: num_groups"),
        (lambda x: group_norm(x, 2.0), TypeError, "group_norm: num_groups"),
        (lambda x: group_norm(x[0], 1), ValueError, r"group_norm: .*shape \(4,\)"),
        (lambda x: group_norm(x, 2, x[0, :2]), ValueError, r"group_norm: weight has shape \(2,\)"),
        (lambda x: cross_entropy(x, [1, 4]), IndexError, "cross_entropy: label 4, at position 1"),
        (lambda x: cross_entropy(x, [1]), ValueError, r"cross_entropy: labels have shape \(1,\)"),
        (lambda x: cross_entropy(x, x), TypeError, "cross_entropy: labels must be integers"),
        (lambda x: cross_entropy(x[:, :0], [0, 0]), ValueError, "cross_entropy: .* no classes"),
        (lambda x: cross_entropy(x, [0, 0], reduction="max"), ValueError, "reduction must be"),
        (lambda x: cross_entropy(x, [0, 0], label_smoothing=2), ValueError, "label_smoothing"),
    ],
)
def test_bad_arguments(call, error, message):
    for f in (call, tn.grad(call)):
        with pytest.raises(error, match=message):
            f(tn.ones((2, 4)))
