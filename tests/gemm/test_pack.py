"""linear with a packed weight, against NumPy."""

import copy
import pickle

import numpy as np
import pytest
from on_device import tn
from product_support import ACTIVATIONS, assert_sums
from scipy import special
from support import (
    DEVICE,
    FLOATS,
    assert_matches,
    broadcastable_shape,
    described,
    few,
    host,
    pick,
    precise,
    promoted,
    random_array,
    random_values,
    tensor,
)

pytestmark = pytest.mark.any_device

# Rows for each kernel and for several blocks; whole panels and an edge; one block of depth or more.
LEADING = [(), (2,), (3,), (5,), (7,), (8,), (2, 10), (3, 1, 7), (50,), (200,)]
OUTPUTS, INPUTS = [1, 64, 70, 128, 200, 1100], [1, 3, 33, 130, 800]


@pytest.mark.parametrize("dtype", FLOATS if DEVICE == "cpu" else ["float32"])
def test_random_layers(rng, dtype):
    for _ in few(range(30 if dtype == "float32" else 6)):
        leading, outputs, inputs = pick(rng, LEADING), pick(rng, OUTPUTS), pick(rng, INPUTS)
        if DEVICE != "cpu" or np.prod(leading) * outputs > 50_000:
            outputs = 70
        own = pick(rng, [dtype, "float32", "float32", "float64"])
        spread = pick(rng, [(*leading, outputs), broadcastable_shape(rng, (*leading, outputs))])
        w = random_array(rng, (outputs, inputs), dtype)
        shapes = (*leading, inputs), (outputs,), spread
        x, b, r = (pick(rng, [random_array, random_values])(rng, shape, own) for shape in shapes)
        bias, residual = (tensor(t, own) if rng.random() < 0.7 else None for t in (b, r))
        b, r = (0 * t if given is None else t for t, given in [(b, bias), (r, residual)])
        activation = pick(rng, list(ACTIVATIONS))
        with described(x, w, bias, residual, activation):
            packed = tn.pack(tensor(w, dtype))
            assert_matches(packed.unpack(), w, dtype)
            got = tn.linear(tensor(x, own), packed, bias, residual=residual, activation=activation)
            result = promoted(own, dtype)
            assert_sums(got, lambda x, w, b, r: x @ w.T + b + r, (x, w, b, r), result, activation)


@pytest.mark.once
def test_a_pack_is_an_immutable_snapshot(rng):
    for shape in [(130, 9), (3, 9), (64, 1), (70, 0), (0, 4)]:
        values = random_values(rng, shape, "float32")
        weight = tensor(values.copy())
        packed = tn.pack(weight)
        weight.fill_(0)
        packed.unpack().fill_(0)
        assert tn.pack(packed) is packed
        for again in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
            each = again(packed)
            assert (each.shape, each.dtype, each.device) == (
                shape,
                np.float32,
                again(weight).device,
            )
            np.testing.assert_array_equal(each.unpack().to("cpu"), values)
        x = random_values(rng, (2, shape[1]), "float32")
        assert_sums(tn.linear(x, packed), lambda x, w: x @ w.T, (x, values), "float32")
    with pytest.raises(AttributeError, match="immutable"):
        packed.shape = (1, 1)


@pytest.mark.cpu_only
def test_destinations_and_thread_counts(rng):
    x, w, r = (random_values(rng, s, "float32") for s in [(400, 1600), (200, 1600), (400, 200)])
    packed, before = tn.pack(w), tn.get_num_threads()
    try:
        tn.set_num_threads(1)
        want = host(tn.linear(x, packed, residual=r))
        tn.set_num_threads(3)
        total, columns = tensor(r.copy()), tn.empty((200, 400), dtype="float32").T
        tn.linear(x, packed, residual=total, out=total)
        tn.linear(x, packed, residual=r, out=columns)
    finally:
        tn.set_num_threads(before)
    np.testing.assert_allclose(want, x @ w.T + r, atol=2e-3)
    assert_matches(total, want)
    assert_matches(columns, want)


@pytest.mark.once
@pytest.mark.cpu_only
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_gradients_pass_through(rng, activation):
    x, w, b, r = (tensor(rng.standard_normal(s)) for s in [(2, 3, 5), (70, 5), (70,), (3, 70)])

    def gradients(weight):
        def loss(x, b, r):
            return (tn.linear(x, weight, b, residual=r, activation=activation) ** 2).sum()

        return tn.grad(loss, (0, 1, 2))(x, b, r)

    for got, want in zip(gradients(tn.pack(w)), gradients(w), strict=True):
        assert_matches(got, host(want), atol=1e-10)


@pytest.mark.once
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: tn.pack(tn.ones(3)), ValueError, r"pack: .* not \(3,\)"),
        (lambda w: tn.pack([[1, 2]]), TypeError, "real floats, not int64"),
        (lambda w: tn.linear(tn.ones(4), w), ValueError, r"weight \(70, 3\) takes 3"),
        (lambda w: tn.linear(tn.ones(3), w, tn.ones(64)), ValueError, "gives 70 features"),
        (lambda w: w * 2, TypeError, "unpack"),
        (lambda w: tn.matmul(w, tn.ones(3)), TypeError, "unpack"),
        (
            lambda w: tn.grad(lambda t: tn.pack(t))(tn.ones((2, 2))),
            TypeError,
            "a pack is a constant",
        ),
    ],
)
def test_bad_calls(call, error, words):
    with pytest.raises(error, match=words):
        call(tn.pack(tn.ones((70, 3))))


@pytest.mark.cpu_only
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh"])
def test_the_tail_of_gelu_is_never_subnormal(activation):
    x = np.append(np.linspace(-16, -6, 200), np.nan).astype(np.float32)[:, None]
    got = host(tn.linear(x, tn.pack(np.ones((64, 1), np.float32)), activation=activation))[:, :1]
    assert not ((got != 0) & (np.abs(got) < 1e-30)).any()
    want = precise(x) * special.expit(
        np.sqrt(8 / np.pi) * (precise(x) + 0.044715 * precise(x) ** 3)
    )
    want = want if activation == "gelu_tanh" else ACTIVATIONS[activation](precise(x))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-22)
