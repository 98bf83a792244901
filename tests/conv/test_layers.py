"""Layers of other ranks, residuals, channels-last images and packs, against the definitions."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from conv_support import channels_last, conv2d, conv_transpose2d, pair, random_layer, taps, windows
from on_device import tn
from product_support import assert_sums
from support import (
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    random_array,
    random_values,
    tensor,
)

# They compile too many kernels for the double, which has tests/cuda/test_windows.py.
pytestmark = [pytest.mark.any_device, pytest.mark.needs_gpu]


def with_residual(oracle, options):
    return lambda x, w, b, r: oracle(x, w, b, **options) + r


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_residual_is_added_before_the_activation(rng, dtype, transposed):
    ours, oracle = (tn.conv_transpose2d, conv_transpose2d) if transposed else (tn.conv2d, conv2d)
    for _ in few(range(12 if dtype == "float32" else 3)):
        operands, options = random_layer(rng, dtype, transposed)
        shape = oracle(*map(precise, operands), **options).shape
        operands.append(random_array(rng, pick(rng, [shape, shape, shape[1:], shape[3:]]), dtype))
        activation = "relu" if dtype == "int32" else pick(rng, [None, "relu", "silu"])
        with described(*operands, options):
            *given, residual = (tensor(x, dtype) for x in operands)
            got = ours(*given, **options, activation=activation, residual=residual)
            assert_sums(got, with_residual(oracle, options), operands, dtype, activation)


@pytest.mark.once
@pytest.mark.parametrize("transposed", [False, True])
def test_sequences(rng, transposed):
    ours, oracle = (tn.conv_transpose1d, conv_transpose2d) if transposed else (tn.conv1d, conv2d)
    for _ in few(range(12)):
        (x, w, b), options = random_layer(rng, "float32", transposed)
        own = {name: value[1:] for name, value in options.items() if name != "groups"}
        row = {name: (int("padding" not in name), *value) for name, value in own.items()}
        x, w, groups = x[:, :, 0], w[:, :, 0], options["groups"]

        def want(x, w, b, row=row, groups=groups):
            return oracle(x[:, :, None], w[:, :, None], b, **row, groups=groups)[:, :, 0]

        with described(x, w, options):
            weight = pick(rng, [lambda w: w, tn.pack])(tensor(w))
            got = ours(tensor(x), weight, b, **own, groups=groups, activation="relu")
            assert_sums(got, want, (x, w, b), "float32", "relu")
            got = ours(tensor(x[0]), weight, b, **own, groups=groups)
            assert_sums(got[None], want, (x[:1], w, b), "float32")


def conv3d(x, w, b, r, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    terms = (
        np.einsum("gkc,ngcdhw->ngkdhw", w[..., *tap], x[cells])
        for tap, cells in taps(w.shape[3:], r.shape[2:], stride, dilation)
    )
    return sum(terms).reshape(r.shape) + b[:, None, None, None] + r


@pytest.mark.once
def test_volumes(rng):
    for _ in few(range(12)):
        kernel, stride, dilation, size = rng.integers(1, [[4], [4], [3], [5]], (4, 3))
        padding, groups = rng.integers(0, 4, 3), int(pick(rng, [1, 1, 2]))
        lengths = np.maximum((size - 1) * stride + (kernel - 1) * dilation + 1 - 2 * padding, 1)
        size = (lengths + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
        shapes = (2, 3 * groups, *lengths), (16, 3, *kernel), (16,), (2, 16, *size)
        operands = [random_array(rng, shape, "float32") for shape in shapes]
        window = [each.tolist() for each in (stride, padding, dilation)]
        with described(*operands, window):
            x, w, b, r = map(tensor, operands)
            w = pick(rng, [lambda w: w, tn.pack])(w)
            got = tn.conv3d(x, w, b, *window, groups, activation="relu", residual=r)
            want = partial(conv3d, stride=stride, padding=padding, dilation=dilation, groups=groups)
            assert_sums(got, want, operands, "float32", "relu")
    same = tn.conv3d(tn.ones((1, 2, 1, 2)), tn.ones((1, 1, 2, 1, 2)), padding="same")
    assert same.tolist() == [[[[4, 2]], [[2, 1]]]]


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [
        (1, 3, 64),
        (1, 70, 21),
        (1, 32, 48),
        (3, 18, 32),
        (10, 8, 8),
        (4, 4, 4),
        (80, 1, 1),
        (3, 2, 5),
    ],
)
def test_channels_last_and_packs(rng, groups, inputs, outputs):
    for _ in few(range(8)):
        kernel, size = pick(rng, [(1, 1), (3, 3), (3, 3), (2, 5)]), pair(rng, [7, 10, 13])
        options = {"padding": pair(rng, [0, 0, 1, 2]), "groups": groups}
        if rng.random() < 0.4:
            options |= {"stride": pair(rng, [1, 2]), "dilation": (pick(rng, [1, 2]), 1)}
        dtype = pick(rng, ["float32", "float32", "bfloat16"])
        shapes = (pick(rng, [1, 3]), groups * inputs, *size), (groups * outputs, inputs, *kernel)
        x, w, b = (random_values(rng, shape, dtype) for shape in (*shapes, shapes[1][:1]))
        r = random_values(rng, conv2d(precise(x), precise(w), **options).shape, dtype)
        x, r = (pick(rng, [channels_last, channels_last, np.asarray])(each) for each in (x, r))
        weight = pick(rng, [lambda w: w, tn.pack])(tensor(w))
        activation = pick(rng, [None, "relu", "relu", "gelu"])
        with described(x, w, r, options, weight):
            got = tn.conv2d(tensor(x), weight, b, **options, activation=activation, residual=r)
            assert_sums(got, with_residual(conv2d, options), (x, w, b, r), dtype, activation, 32)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("x", "w", "stride"),
    [
        ((2, 3, 70, 75), (70, 3, 7, 7), 2),  # Several boxes.
        ((1, 2, 3, 1500), (16, 2, 3, 3), 1),  # Boxes within a row.
        ((3, 1100, 5, 7), (100, 1100, 1, 1), 1),  # Several passes.
        ((1, 150, 15, 15), (80, 150, 3, 3), 2),
        ((3, 48, 29, 34), (80, 48, 3, 3), 1),  # Several blocks of tiles of 4.
        ((3, 200, 9, 10), (176, 200, 3, 3), 1),  # And of 2.
    ],
)
def test_larger_packs_give_the_same_bits_on_any_threads(rng, restore_threads, x, w, stride):
    options = {"stride": (stride,) * 2, "padding": (w[-1] // 2,) * 2}
    x, w = channels_last(random_values(rng, x, "float32")), random_values(rng, w, "float32")
    weight, results = tn.pack(tensor(w)), set()
    for threads in (1, 2, 5):
        tn.set_num_threads(threads)
        got = tn.conv2d(x, weight, **options)
        results.add(host(got).tobytes())
    assert len(results) == 1 and got.strides[1] == 4
    assert_sums(got, partial(conv2d, **options), (x, w), "float32", roundings=32)


@pytest.mark.parametrize("channels", [4, 15, 32, 91, 150])
def test_depthwise_with_channels_last(rng, channels):
    for _ in few(range(10)):
        kernel, size = pair(rng, [1, 2, 3, 3, 5]), (pick(rng, [9, 14]), pick(rng, [9, 23, 140]))
        options = {"padding": pair(rng, [0, 1, 2, 11]), "groups": channels}
        options |= {"stride": pair(rng, [1, 1, 2, 3]), "dilation": pair(rng, [1, 1, 2])}
        shapes = (2, channels, *size), (channels, 1, *kernel), (channels,)
        x, w, b = (random_values(rng, shape, "float32") for shape in shapes)
        r = channels_last(random_values(rng, conv2d(x, w, **options).shape, "float32"))
        x = pick(rng, [channels_last(x), channels_last(x)[:, :, ::-1, ::-1]])
        activation = pick(rng, [None, "relu", "gelu"])
        with described(x, w, options, activation):
            got = tn.conv2d(tensor(x), w, b, **options, activation=activation, residual=r)
            assert_sums(got, with_residual(conv2d, options), (x, w, b, r), "float32", activation)
            w[-1, 0, 0, 0] = np.inf  # It meets the padding's zeros.
            got = tn.conv2d(tensor(x), w, **options)
            assert_matches(tn.isnan(got), np.isnan(conv2d(x, w, **options)))


@pytest.mark.parametrize("taps", [3, 5, 7])
@pytest.mark.parametrize("step", [1, 2])
def test_depthwise_windows_that_move_by_one_tap(rng, taps, step):
    """Neighbouring pixels then share their loads."""
    options = {"padding": (1, taps), "stride": (1, step), "dilation": (1, step), "groups": 91}
    x, w = (random_values(rng, shape, "float32") for shape in ((2, 91, 5, 37), (91, 1, 2, taps)))
    for view in channels_last(x), channels_last(x)[..., ::-1]:
        got = tn.conv2d(tensor(view), w, **options)
        assert_sums(got, partial(conv2d, **options), (view, w), "float32")


def test_a_pack_keeps_infinities_and_tiny_numbers(rng):
    x = np.abs(random_values(rng, (2, 32, 12, 13), "int8")).astype(np.float32) + 1
    w = np.abs(random_values(rng, (32, 32, 3, 3), "int8")).astype(np.float32) + 1
    layer = partial(conv2d, padding=(1, 1))
    tiny, ones = tensor(x * 2.0**-130).astype("bfloat16"), tn.ones(w.shape, dtype="bfloat16")
    for a, b in (tiny, ones), (tn.ones(x.shape, dtype="bfloat16"), ones * 2.0**-130):
        got = tn.conv2d(a, tn.pack(b), padding=1)
        assert_matches(got, layer(precise(host(a)), precise(host(b))), "bfloat16", 2.0**-7)
    x[1, 3, 5, 5], x[0, 0, 11, 12] = np.inf, np.nan
    with described():
        assert_matches(tn.conv2d(x, tn.pack(tensor(w)), padding=1), layer(x, w))


@pytest.mark.once
def test_a_pack_is_a_snapshot(rng):
    w, x = (tensor(random_values(rng, s, "float32")) for s in ((16, 4, 3, 3), (1, 4, 6, 6)))
    before, packed = host(w).copy(), tn.pack(w)
    w[...] = packed.unpack()[...] = 0
    assert (packed.shape, packed.dtype, packed.device) == (w.shape, w.dtype, w.device)
    assert_matches(packed.unpack(), before)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(packed)).unpack().numpy(), before)
    assert_sums(tn.conv2d(x, packed), conv2d, (host(x), before), "float32")
    assert_sums(tn.conv2d(x.astype("float64"), packed), conv2d, (host(x), before), "float64")
    with pytest.raises(TypeError, match="unpack"):
        packed + 1
    assert copy.copy(packed).device == copy.deepcopy(packed).device == w.device
    assert b"filters" not in pickle.dumps(packed)  # Saved data names no private class.
    with pytest.raises(TypeError, match="fused_residual_block: takes no packs"):
        tn.fused_residual_block(x, packed, packed)


@pytest.mark.once
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_number_as_residual_widens_nothing(dtype):
    for rank, layer in enumerate([tn.conv1d, tn.conv2d, tn.conv3d], 1):
        x, w = tn.ones((1, 2, *[3] * rank), dtype), tn.ones((4, 2, *[1] * rank), dtype)
        assert_matches(layer(x, w, residual=3), np.full((1, 4, *[3] * rank), 5), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_pooling_keeps_channels_last(rng, dtype):
    for _ in few(range(6)):
        kernel, stride = pair(rng, [1, 2, 3, 7]), pair(rng, [1, 2, 3])
        window = kernel, stride, tuple(rng.integers(k // 2 + 1) for k in kernel)
        shape = 2, pick(rng, [3, 16, 37]), *(np.array(kernel) + pair(rng, [3, 6, 40]))
        x = channels_last(random_values(rng, shape, dtype))
        x[0, 1, 2, 2] = np.nan
        with described(x, *window):
            images = tensor(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
            got = tn.max_pool2d(images, *window)
            assert_matches(got, windows(x, *window, -np.inf).max(axis=0), dtype)
            assert got.strides[1] == got.itemsize or (dtype, got.device.type) == ("float32", "cuda")
            want = windows(precise(x), *window, 0).mean(axis=0)
            assert_matches(tn.avg_pool2d(images, *window), want, dtype, epsilon(dtype), 1e-5)


@pytest.mark.once
def test_pooling_sequences():
    x = tn.asarray([[1.0, 5, 2, 4, 3]])
    values, indices = tn.max_pool1d(x, 2, ceil_mode=True, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([[5, 4, 3]], [[1, 3, 4]])
    assert tn.max_pool1d(x[None], [2], 1, 1, 2).tolist() == [[[5, 2, 5, 3, 4]]]
    assert tn.avg_pool1d(x, 2, padding=1).tolist() == [[0.5, 3.5, 3.5]]
    assert tn.avg_pool1d(x, 2, padding=1, count_include_pad=False).tolist() == [[1, 3.5, 3.5]]


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_adaptive_pooling(rng, dtype):
    def averages(length, count):
        cells, i = np.arange(length), np.arange(count)[:, None]
        inside = (cells >= i * length // count) & (cells < -(-(i + 1) * length // count))
        return inside / inside.sum(axis=1, keepdims=True)

    for _ in few(range(10)):
        x = random_array(rng, (2, pick(rng, [1, 5, 20]), *pair(rng, [1, 6, 7, 50])), dtype)
        size = pair(rng, [1, 1, 2, 3, 7, None])
        down, across = (averages(n, m or n) for n, m in zip(x.shape[2:], size, strict=True))
        with described(x, size):
            got, result = tn.adaptive_avg_pool2d(tensor(x), size), dtype.replace("int16", "float64")
            assert_matches(got, down @ precise(x) @ across.T, result, 1e-6, 1e-6 * np.abs(x).max())


@pytest.mark.once
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: tn.conv1d(x(1, 1, 5, 5), x(1, 1, 3)), r"conv1d: x must be \(N, C, L\).*5, 5\)"),
        (lambda x: tn.conv1d(x(1, 5), x(1, 1, 1, 3)), r"conv1d: weight must be .*kL\), not \(1, "),
        (lambda x: tn.conv1d(x(3, 5), x(2, 4, 3)), r"conv1d: x \(3, 5\) has 3 .* \(2, 4, 3\)"),
        (lambda x: tn.conv1d(x(1, 2), x(1, 1, 3)), r"spans a length of 3, but x \(1, 2\) has 2"),
        (lambda x: tn.conv1d(x(1, 5), x(1, 1, 3), stride=(1, 1)), "must be one integer, not"),
        (lambda x: tn.conv1d(x(1, 5), x(1, 1, 3), residual=x(5)), r"is \(5,\) .* is \(1, 3\)"),
        (lambda x: tn.conv_transpose1d(x(1, 1), x(1, 1, 3), padding=2), "1d: .* output length"),
        (lambda x: tn.conv3d(x(1, 5, 5), x(1, 1, 3, 3, 3)), r"conv3d: x must be \(N, C, D, H"),
        (lambda x: tn.conv3d(x(1, 2, 5, 5), x(1, 1, 3, 3, 3)), r"depth of 3, but x \(1, 2, 5, 5"),
        (lambda x: tn.conv3d(x(3, 4, 4, 4), x(2, 1, 1, 1, 1), groups=2), "conv3d: .* 2 groups"),
        (lambda x: tn.conv2d(x(1, 5, 5), tn.pack(x(1, 1, 3))), r"not \(1, 1, 3\)"),
        (lambda x: tn.conv1d(x(1, 5), tn.pack(x(2, 1))), r"conv1d: weight .* not \(2, 1\)"),
        (lambda x: tn.conv3d(x(1, 2, 2, 2), tn.pack(x(2, 1))), r"conv3d: weight .* not \(2, 1\)"),
        (lambda x: tn.max_pool1d(x(1, 2), 3), "max_pool1d: the kernel spans a length of 3"),
        (lambda x: tn.avg_pool1d(x(5), 2), r"avg_pool1d: x must be \(N, C, L\) or \(C, L\)"),
        (lambda x: tn.adaptive_avg_pool2d(x(1, 2, 2), -1), "output_size must be from 0"),
        (lambda x: tn.adaptive_avg_pool2d(x(1, 0, 2), 1), r"x \(1, 0, 2\) are empty"),
    ],
)
def test_bad_layers(call, words):
    with pytest.raises(ValueError, match=words):
        call(lambda *shape: tn.ones(shape))
