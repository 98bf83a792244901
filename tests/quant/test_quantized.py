"""QuantizedTensor: its members, products with it and their gradients, on any device."""

import copy
import pickle
import zlib

import numpy as np
import pytest
from gradient_support import check_gradient
from support import (
    DEVICE,
    ROOT,
    assert_matches,
    described,
    few,
    host,
    pick,
    random_layout,
    rounded,
    tensor,
)

import tensorn as tn

pytestmark = pytest.mark.any_device

BLOCKS = ROOT / "tests" / "data" / "quantised.gguf"
SAMPLES = tn.load(BLOCKS, quantized=True)
ACTIVATIONS = {None: lambda x: x, "relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}


def weight_of(rng, name, rows, runs):
    """A weight of (rows, 256 * runs) whose pieces are a sample's rows, and its elements."""
    picks = rng.integers(0, 2, (rows, runs))
    blocks = host(SAMPLES[name]._blocks)[picks].reshape(rows, -1)
    values = host(tn.load(BLOCKS, name))[picks].reshape(rows, -1)
    return tn.QuantizedTensor(tensor(blocks), SAMPLES[name].qtype), values.astype("d")


def quantized(rng, shape, qtype="q4_0"):
    w = tn.quantize(tensor(rng.standard_normal(shape, "f")), qtype)
    return w, host(w.to("cpu").dequantize())


def rounding_bound(x, values):
    """What rounding x to 8 bits, with a scale for each 32 elements, may add to each sum."""
    steps = np.abs(x).reshape(*x.shape[:-1], -1, 32).max(-1).repeat(32, -1) / 254
    return (steps * 1.001 + 1e-5 * np.abs(x)) @ np.abs(values).T


def test_every_type_widens_to_the_reference_bits():
    for name in few(SAMPLES):
        w = SAMPLES[name].to(DEVICE)
        assert (w.shape, w.device) == ((2, 256), tn.Device(DEVICE))
        assert zlib.crc32(host(w.dequantize())) == SAMPLES.metadata[f"crc32.{name}"], name


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "float8_e5m2"])
def test_widening_to_other_dtypes(dtype, rng):
    w, values = quantized(rng, (2, 3, 1056))
    assert_matches(w.dequantize(dtype), rounded(values, dtype), dtype)
    with pytest.raises(TypeError, match="real float, not int8"):
        w.dequantize("int8")


@pytest.mark.parametrize("name", SAMPLES)
def test_products_with_every_type(name, rng):
    w, values = weight_of(rng, name, int(rng.integers(1, 80)), pick(rng, [1, 2, 5]))
    for leading in (pick(rng, [(), (1,), (3,), (2, 1, 2)]), pick(rng, [(9,), (3, 7)])):
        x = random_layout(rng, rng.standard_normal((*leading, w.shape[1]), "f"))
        bias, residual = (
            random_layout(rng, rng.standard_normal(shape, "f")) * np.float32(values.std())
            for shape in (w.shape[0], pick(rng, [(*leading, w.shape[0]), (*leading, 1)]))
        )
        activation = pick(rng, list(ACTIVATIONS))
        with described(name, x, activation):
            got = tn.linear(
                tensor(x), w, tensor(bias), activation=activation, residual=tensor(residual)
            )
            want = ACTIVATIONS[activation](x @ values.T + bias + residual)
            assert (got.shape, got.dtype) == (want.shape, np.float32)
            slack = 1e-6 * (1 + np.abs(bias) + np.abs(residual))
            assert (np.abs(host(got) - want) <= rounding_bound(x, values) + slack).all()


@pytest.mark.once
def test_dtypes_and_destinations(rng):
    w, values = quantized(rng, (64, 64))
    x = rng.standard_normal((3, 64))
    assert_matches(tn.linear(tensor(x), w), x @ values.T, atol=1e-12)
    x = x.astype("e")
    want, bound = x.astype("d") @ values.T, rounding_bound(x.astype("d"), values)
    assert_matches(tn.linear(tensor(x), w, dtype="float64"), want, atol=1e-12)
    out, same = tensor(np.zeros((64, 3), "f")).T, tensor(x.astype("f"))
    assert tn.linear(tensor(x), w, out=out) is out
    half = tn.linear(tensor(x), w)
    assert half.dtype == np.float16
    for got in (out, half, tn.linear(same, w, out=same)):
        assert (np.abs(host(got) - want) <= bound + 1e-3 * np.abs(want)).all()
    assert tn.linear(np.ones(64, "i1"), w).dtype == np.float32


@pytest.mark.once
def test_empty_products():
    def zeros(*shape):
        return tensor(np.zeros(shape, "f"))

    assert tn.linear(zeros(0, 32), tn.quantize(zeros(3, 32), "q8_0")).shape == (0, 3)
    assert tn.linear(zeros(2, 32), tn.quantize(zeros(0, 32), "q8_0")).shape == (2, 0)
    got = tn.linear(zeros(2, 0), tn.quantize(zeros(3, 0), "q8_0"), np.float32([1, 2, 3]))
    assert got.tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("rows", [3, 20])
def test_extreme_activations_stay_in_their_rows(rows):
    w = tn.quantize(tensor(np.float32([[127] * 32, [0] * 32])), "q8_0")
    for value in (0, 1e7, 1e-6, 127):
        x = np.full((rows, 32), value, "f")
        x[1, 5], x[2, 31] = np.nan, np.inf
        got = host(tn.linear(tensor(x), w))
        assert np.isnan(got[1]).all() and not np.isfinite(got[2]).any()
        np.testing.assert_allclose(np.delete(got, [1, 2], 0)[-1], [32 * 127 * value, 0], rtol=1e-6)


@pytest.mark.once
def test_bad_products(rng):
    w, _ = quantized(rng, (2, 4, 32))
    x = tensor(np.ones(32, "f"))
    for call, error, words in [
        (lambda: tn.linear(x, w), ValueError, r"\(out, in\), not \(2, 4, 32\)"),
        (lambda: tn.linear(x[1:], w[0]), ValueError, r"31 features but weight \(4, 32\)"),
        (lambda: tn.linear(x, w[0], x), ValueError, "bias"),
        (lambda: tn.linear(x, w[0], residual=x), ValueError, "residual"),
        (lambda: tn.linear(np.ones(32, "F"), w[0]), TypeError, "real floats, not complex64"),
        (lambda: tn.linear(x, w[0], dtype="int32"), TypeError, "real floats, not int32"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.once
def test_indexing(rng):
    w, values = quantized(rng, (3, 5, 64))
    for index in (1, -1, slice(1, None), (2, slice(None, None, -2)), (slice(None), np.int8(3))):
        assert isinstance(w[index], tn.QuantizedTensor)
        assert_matches(w[index].dequantize(), values[index])
    x = rng.standard_normal((2, 64))
    assert_matches(tn.linear(tensor(x), w[2, ::-2]), x @ values[2, ::-2].T, atol=1e-12)
    for ids in ([4, 0, -1], np.int64([[1], [1]]), np.int32(2)[...], []):
        assert_matches(w[1][ids], values[1][ids])
    assert_matches(w[1][tensor(np.int64([3, 3]))], values[1][[3, 3]])
    with pytest.raises(IndexError):
        w[3]
    for index in ((0, 0), (0, slice(None), slice(32)), None, ..., True, [0], 1.0):
        with pytest.raises(TypeError, match="dequantize"):
            w[index]
    with pytest.raises(TypeError, match="dequantize"):
        w[0][np.ones(5, bool)]


@pytest.mark.once
def test_it_is_immutable_and_no_tensor(rng):
    w, values = quantized(rng, (4, 32), "q8_0")
    assert (w.qtype, w.shape, w.nbytes) == ("q8_0", (4, 32), 4 * 34)
    assert w.to(DEVICE) is w and copy.deepcopy(w) is w and not hasattr(w, "reshape")
    assert repr(w).startswith("<QuantizedTensor q8_0 (4, 32) on ")
    x = tensor(np.ones((4, 32), "f"))
    lines = """w + 1; 2 * w; x - w; w @ x; x @ w; -w; w < 1; w == x; w.T; w.sum(); list(w)
    tn.exp(w); tn.matmul(x, w); tn.concat([w, w]); float(w); w % 2; len(w); 2 // w; w & 1; ~w
    np.asarray(w); tn.asarray(w); tn.linear(w, x); w.__setitem__(0, 1); tn.quantize(w, 'q4_0')"""
    for line in lines.replace("\n", ";").split(";"):
        with described(line), pytest.raises(TypeError, match="dequantize"):
            eval(line.strip(), {"w": w, "x": x, "tn": tn, "np": np})
    with pytest.raises(AttributeError):
        w.qtype = "q4_0"
    for protocol in (2, 5):
        back = pickle.loads(pickle.dumps(w[::2], protocol))
        assert back.qtype == "q8_0" and back.dequantize().tolist() == values[::2].tolist()


@pytest.mark.once
@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_gradients_pass_through(activation, rng):
    w, _ = quantized(rng, (5, 64))

    def f(x, bias, residual):
        return tn.linear(x, w, bias, activation=activation, residual=residual) ** 2

    arrays = [rng.standard_normal(shape) for shape in ((2, 3, 64), (5,), (3, 1))]
    if DEVICE == "cpu":
        check_gradient(f, *arrays, rng=rng, order=2)
    elif activation is None:
        check_gradient(lambda x: tn.linear(x, w), arrays[0], rng=rng)


def test_both_directions_over_many_panels(rng):
    w, values = weight_of(rng, "Q3_K" if DEVICE == "cpu" else "Q8_0", 1030, 2)
    x, bias, g = (rng.standard_normal(shape, "f") for shape in ((9, 512), 1030, (9, 1030)))
    y, pull = tn.vjp(lambda x: tn.linear(x, w, bias, residual=g), tensor(x))
    assert (np.abs(host(y) - (x @ values.T + bias + g)) <= rounding_bound(x, values)).all()
    (got,) = pull(tensor(g))
    assert (np.abs(host(got) - g @ values) <= 1e-5 * (np.abs(g) @ np.abs(values))).all()


@pytest.mark.once
def test_quantize_refuses_a_gradient():
    with pytest.raises(Exception, match="quantize has no derivative"):
        tn.grad(lambda x: tn.quantize(x, "q8_0").dequantize().sum())(tensor(np.ones(32, "f")))
