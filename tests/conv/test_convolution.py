"""Convolution and pooling against their definitions as loops over the kernel's taps."""

from functools import partial

import numpy as np
import pytest
from conv_support import channels_last, conv2d, conv_transpose2d, pair, random_layer, windows
from on_device import tn
from product_support import ACTIVATIONS, assert_sums
from support import (
    BACKENDS,
    DEVICE,
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    random_array,
    random_layout,
    random_values,
    tensor,
    widened,
)

pytestmark = pytest.mark.any_device


@pytest.fixture(params=BACKENDS)
def backend(request):
    with tn.backend(request.param):
        yield request.param


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", [False, True])
def test_random_convolutions(rng, backend, dtype, transposed):
    ours, oracle = (tn.conv_transpose2d, conv_transpose2d) if transposed else (tn.conv2d, conv2d)
    for _ in few(range(60 if dtype == "float32" else 4)):
        operands, options = random_layer(rng, dtype, transposed)
        with described(*operands, options):
            got = ours(*(tensor(x, dtype) for x in operands), **options)
            assert_sums(got, partial(oracle, **options), operands, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("transposed", [False, True])
def test_random_depthwise_convolutions(rng, dtype, transposed):
    ours, oracle = (tn.conv_transpose2d, conv_transpose2d) if transposed else (tn.conv2d, conv2d)
    for _ in few(range(40 if dtype == "float32" else 8)):
        operands, options = random_layer(rng, dtype, transposed, depthwise=True)
        with described(*operands, options):
            got = ours(*(tensor(x, dtype) for x in operands), **options)
            assert_sums(got, partial(oracle, **options), operands, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_of_whole_vectors_are_summed_where_they_belong(rng, dtype):
    """The kernel adds the bias, unless something else follows or the sum is in several parts."""
    for _ in few(range(30)):
        groups, stride = pick(rng, [1, 1, 2]), pick(rng, [1, 2])
        inputs, outputs = pick(rng, [1, 3, 3, 80]), pick(rng, [2, 5, 8, 13, 21])
        size = (pick(rng, [1, 5]), pick(rng, [48, 56, 192]) * stride)
        shapes = (2, groups * inputs, *size), (groups * outputs, inputs, 3, 3), groups * outputs
        x, w, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in shapes)
        options = {"stride": (stride, stride), "padding": (1, 1), "groups": groups}
        want = conv2d(x, w, b, **options)
        added = rng.integers(-9, 9, want.shape).astype(dtype)
        with described(x, w, options):
            x, w, b, out = tensor(x), tensor(w), tensor(b), tensor(added.copy())
            assert_matches(tn.conv2d(x, w, b, **options), want, dtype)
            tn.conv2d(x, w, b, **options, residual=out, out=out)
            assert_matches(out, want + added, dtype)
            out = tensor(np.pad(added, [(0, 0)] * 3 + [(0, 3)]))[:, :, ::-1, :-3]
            tn.conv2d(x, w, b, **options, activation="relu", out=out)
            assert_matches(out, np.maximum(want, 0), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_depthwise_layers_of_wide_row_major_images(rng, dtype):
    """These have a pixel in each lane."""
    for _ in few(range(40 if dtype == "float32" else 10)):
        channels, stride = pick(rng, [1, 3, 9]), pair(rng, [1, 1, 2])
        size = pick(rng, [(14, 15), (33, 29), (16, 64), (47, 31), (150, 90), (19, 600)])
        shapes = (2, channels, *size), (channels, 1, *pair(rng, [1, 2, 3, 3, 5, 9])), (channels,)
        x, w, b = (random_values(rng, shape, dtype) for shape in shapes)
        operands = [x[..., : size[1] - pick(rng, [0, 1])], random_layout(rng, w), b]
        options = {"stride": stride, "padding": pair(rng, [0, 1, 1, 4]), "groups": channels}
        activation = pick(rng, [None, None, "relu", "silu"])
        with described(*operands, options):
            got = tn.conv2d(*map(tensor, operands), **options, activation=activation)
            assert_sums(got, partial(conv2d, **options), operands, dtype, activation)
            if dtype != "bfloat16":
                added = random_array(rng, got.shape, dtype)
                got = tn.conv2d(*map(tensor, operands), **options, residual=tensor(added))
                assert_matches(got, conv2d(*operands, **options) + added, dtype, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "groups"),
    [
        ((1, 150, 7, 7), (100, 150, 3, 3), 1, 1, 1),  # Several blocks of channels.
        ((2, 3, 70, 75), (90, 3, 7, 7), 2, 3, 1),
        ((1, 3, 64, 64), (32, 3, 3, 3), 1, 1, 1),
        ((1, 2, 3, 5000), (7, 2, 2, 9), 1, 1, 1),  # Several tiles across.
        ((2, 12, 90, 61), (12, 1, 3, 3), 1, 1, 12),
        ((2, 70, 7, 9), (70, 1, 3, 3), 1, 1, 70),
        ((1, 19, 40, 230), (19, 1, 7, 7), 2, 3, 19),  # Depthwise tiles, down and across.
        ((2, 35, 1, 2500), (35, 1, 1, 4), 1, 0, 35),
        ((2, 12, 90, 61), (24, 1, 5, 5), 2, 2, 12),
        ((2, 70, 15, 15), (40, 35, 1, 1), 1, 0, 2),
        ((40, 70, 1, 1), (30, 70, 1, 1), 1, 0, 1),
        ((1, 3, 64, 64), (20, 3, 32, 32), 32, 0, 1),
        ((40, 70, 4, 4), (1, 70, 4, 4), 1, 0, 1),  # Few outputs of small planes, in the lanes.
        ((9, 50, 9, 4), (3, 50, 3, 3), 2, 1, 1),
        ((2, 5, 64, 56), (19, 5, 8, 8), 8, 0, 1),
    ],
)
def test_larger_convolutions(rng, backend, x, w, stride, padding, groups):
    options = {"stride": (stride,) * 2, "padding": (padding,) * 2, "groups": groups}
    for first, second in [("float32", "float32"), ("float32", "bfloat16"), ("float64", "float64")]:
        operands = [
            random_values(rng, x, first),
            *(random_values(rng, s, second) for s in (w, w[:1])),
        ]
        if first == "float64":
            operands = [random_layout(rng, operand) for operand in operands]
        with described(*operands):
            assert_sums(
                tn.conv2d(*operands, **options), partial(conv2d, **options), operands, first
            )


def test_many_channels_under_three_by_three_filters(rng):
    """These take Winograd's method."""
    for _ in few(range(28)):
        channels, outputs = pair(rng, [32, 33, 47, 70, 141])
        dtype, padding = pick(rng, ["float32", "float32", "bfloat16"]), pair(rng, [0, 1, 1, 3])
        size = pick(
            rng,
            [(9, 10), (7, 33), (22, 21), (13, 4), (30, 5), (14, 14), (6, 280 // (channels // 32))],
        )
        shapes = (pick(rng, [1, 3]), channels, *size), (outputs, channels, 3, 3), (outputs,)
        operands = [pick(rng, [random_values, random_array])(rng, s, dtype) for s in shapes]
        activation = pick(rng, [None, "relu", "silu"])
        with described(*operands, padding):
            got = tn.conv2d(*map(tensor, operands), padding=padding, activation=activation)
            assert_sums(got, partial(conv2d, padding=padding), operands, dtype, activation)


def test_three_by_three_filters_keep_whole_numbers_and_infinities(rng):
    x = random_values(rng, (2, 40, 12, 13), "int8").astype(np.float32)
    w = np.abs(random_values(rng, (40, 40, 3, 3), "int8")).astype(np.float32) + 1
    layer = partial(conv2d, padding=(1, 1))
    want = np.maximum(x + layer(np.maximum(layer(x, w - 6), 0), w % 2), 0)
    assert_matches(tn.fused_residual_block(x, w - 6, w % 2), want)
    x[1, 3, 5, 5], x[0, 0, 11, 12] = np.inf, np.nan
    with described():
        assert_matches(tn.conv2d(x, w, padding=1), layer(x, w))


def first_layer(rng):
    """Shapes and options of a layer that makes its rows in pairs: few inputs and many outputs."""
    height, stride = pick(rng, [(2, 1), (3, 1), (3, 1), (4, 1), (5, 1), (7, 1), (7, 2), (11, 3)])
    kernel, strides = (height, pick(rng, [2, 3, 7])), (stride, pick(rng, [1, 2]))
    rows, cols = pick(rng, [(33, 32), (18, 64), (17, 79), (22, 127), (6, 300)])
    size = (rows - 1) * strides[0] + kernel[0], (cols - 1) * strides[1] + kernel[1]
    inputs, outputs = pick(rng, [1, 3, 5]), pick(rng, [32, 33, 35, 40])
    shapes = (pick(rng, [1, 2]), inputs, *size), (outputs, inputs, *kernel), (outputs,)
    return shapes, {"stride": strides, "padding": (pick(rng, [0, 1, 12]), pick(rng, [0, 0, 3]))}


def test_few_inputs_and_many_outputs(rng):
    for _ in few(range(24)):
        shapes, options = first_layer(rng)
        x, w, b = (random_values(rng, shape, "float32") for shape in shapes)
        w = pick(rng, [w, random_layout(rng, w), random_values(rng, w.shape, "bfloat16")])
        operands = [pick(rng, [x, x[..., ::-1], x.astype("float16")]), w, b]
        activation = pick(rng, [None, "relu", "silu"])
        with described(*operands, options):
            got = tn.conv2d(*map(tensor, operands), **options, activation=activation)
            assert_sums(got, partial(conv2d, **options), operands, "float32", activation, 32)


def test_few_inputs_and_many_outputs_keep_whole_numbers_and_infinities(rng):
    for _ in few(range(10)):
        shapes, options = first_layer(rng)
        x, w, b = (rng.integers(1, 9, shape).astype("float32") for shape in shapes)
        with described(x, w, options):
            want = conv2d(x, w, b, **options)
            assert_matches(tn.conv2d(x, w, b, **options), want)
            added = -rng.integers(0, 2 * want.max(), want.shape).astype("float32")
            for special in [-3, np.inf, np.nan]:
                x.flat[rng.integers(x.size)] = special
                out = tensor(added.copy())
                tn.conv2d(x, w, b, **options, residual=out, activation="relu", out=out)
                assert_matches(out, np.maximum(conv2d(x, w, b, **options) + added, 0))


@pytest.mark.cpu_only
def test_few_inputs_and_many_outputs_give_the_same_bits_on_any_threads(rng, restore_threads):
    x, w = (random_values(rng, s, "float32") for s in ((2, 3, 67, 130), (37, 3, 7, 7)))
    results = set()
    for threads in (1, 2, 5):
        tn.set_num_threads(threads)
        results.add(host(tn.conv2d(x, w, stride=2, padding=3)).tobytes())
    assert len(results) == 1


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 4), (1, 5)])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2)])
def test_a_batch_of_tiny_images(rng, size, stride):
    operands = [random_values(rng, s, "float32") for s in ((7, 40, *size), (40, 40, 3, 3), (40,))]
    options = {"stride": stride, "padding": (1, 1), "dilation": (1, 1), "groups": 1}
    got = tn.conv2d(*map(tensor, operands), **options)
    assert_sums(got, partial(conv2d, **options), operands, "float32")
    options |= {"padding": (0, 1), "output_padding": (stride[0] - 1, 0)}
    got = tn.conv_transpose2d(*map(tensor, operands), **options)
    assert_sums(got, partial(conv_transpose2d, **options), operands, "float32")


def test_a_wide_transposed_convolution(rng, backend):
    options = {"stride": (2, 2), "padding": (1, 1), "dilation": (1, 1), "groups": 2}
    options["output_padding"] = (0, 1)
    operands = [random_values(rng, s, "float32") for s in ((2, 40, 13, 14), (40, 9, 4, 3), (18,))]
    got = tn.conv_transpose2d(*map(tensor, operands), **options)
    assert_sums(got, partial(conv_transpose2d, **options), operands, "float32")


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("kernel", [(4, 4), (3, 3), (2, 2)])
def test_transposed_layers_with_many_channels(rng, kernel, last):
    """Row-major images are turned, and phases of two by two taps take Winograd's method."""
    options = {"stride": (2, 2), "padding": (1, 0), "dilation": (1, 1), "groups": 1}
    options["output_padding"] = (0, 1)
    x = rng.integers(-9, 9, (3, 35, 19, 22)).astype(np.float32)
    x = channels_last(x) if last else x
    w, b = (rng.integers(1, 9, s).astype(np.float32) for s in ((35, 48, *kernel), 48))
    want = conv_transpose2d(x, w, b, **options)
    assert_matches(tn.conv_transpose2d(x, w, b, **options), want)
    added = rng.integers(-9, 9, want.shape).astype(np.float32)
    got = tn.conv_transpose2d(x, w, b, **options, residual=added, activation="relu")
    assert_matches(got, np.maximum(want + added, 0))
    x[1, 3, 5, 5], x[0, 0, 18, 21] = np.inf, np.nan
    with described():
        want = conv_transpose2d(x, w, b, **options)
        assert_matches(tn.conv_transpose2d(x, w, b, **options), want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_transposed_layers_that_add_up_patches(rng, dtype):
    """They have few outputs, or few pixels for their weights."""
    for _ in few(range(20 if dtype == "float32" else 4)):
        inputs, outputs = pick(rng, [(64, 1), (100, 3), (130, 40)])
        stride, size = rng.integers(1, [[5, 9], [4, 6]])
        kernel, extra = stride + rng.integers(0, 2 * stride + 1), rng.integers(0, stride)
        padding = rng.integers(0, ((size - 1) * stride + kernel + extra + 1) // 2)
        steps = {"stride": stride, "padding": padding, "output_padding": extra}
        options = {name: tuple(value.tolist()) for name, value in steps.items()}
        x = random_array(rng, (pick(rng, [1, 1, 3]), inputs, *size), dtype)
        w, b = (random_values(rng, s, dtype) for s in ((inputs, outputs, *kernel), (outputs,)))
        plain = partial(conv_transpose2d, **options, dilation=(1, 1), groups=1)
        added = random_array(rng, plain(*map(precise, (x, w, b))).shape, dtype)
        activation = pick(rng, [None, *ACTIVATIONS])
        with described(x, w, options):
            *given, residual = (tensor(each, dtype) for each in (x, w, b, added))
            got = tn.conv_transpose2d(*given[:2], **options)
            assert_sums(got, partial(plain, b=np.zeros(outputs)), (x, w), dtype)
            got = tn.conv_transpose2d(*given, **options, activation=activation, residual=residual)
            assert_sums(
                got, lambda *o, f=plain: f(*o[:3]) + o[3], (x, w, b, added), dtype, activation
            )


@pytest.mark.cpu_only
def test_the_patches_of_a_large_batch_are_added_a_few_images_at_a_time(rng):
    x, w = (rng.integers(-9, 9, s).astype(np.float32) for s in ((5, 8, 60, 60), (8, 1, 16, 16)))
    want = np.einsum("ncij,ckuv->nkiujv", x, w, optimize=True).reshape(5, 1, 960, 960)
    assert_matches(tn.conv_transpose2d(x, w, stride=16, residual=want), 2 * want)


@pytest.mark.cpu_only
def test_a_large_batch_of_a_transposed_layer_is_its_images_one_by_one(rng):
    x, w = (rng.integers(-9, 9, s).astype(np.float32) for s in ((7, 16, 70, 70), (16, 32, 2, 2)))
    want = np.einsum("ncij,ckuv->nkiujv", x, w, optimize=True).reshape(7, 32, 140, 140)
    assert_matches(tn.conv_transpose2d(x, w, stride=2), want)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_convolution_with_an_activation_and_out(rng, backend, activation):
    for _ in few(range(3)):
        operands, options = random_layer(rng, "float32")
        out = random_layout(rng, conv2d(*operands, **options) * np.float32("nan"))
        with described(*operands, options, out):
            tn.conv2d(*operands, **options, activation=activation, out=(target := tensor(out)))
            assert_sums(target, partial(conv2d, **options), operands, "float32", activation)


def test_known_convolutions(backend):
    image = tn.arange(1.0, 10.0).reshape(1, 3, 3)
    assert tn.conv2d(image, [[[[1.0, 10.0]]]]).tolist() == [[[21, 32], [54, 65], [87, 98]]]
    assert tn.conv2d(image, [[[[1.0, 10.0]]]], padding="same")[0, 0].tolist() == [21, 32, 3]
    assert tn.fused_conv_relu(image, [[[[1.0, 10.0]]]], [-60.0])[0, 1].tolist() == [0, 5]
    transpose = partial(tn.conv_transpose2d, [[[[1.0, 2.0]]]], [[[[1.0, 10.0, 100.0]]]], None)
    assert transpose((1, 2), (0, 1)).tolist() == [[[[10, 102, 20]]]]
    assert transpose((1, 2), (0, 1), (0, 1)).tolist() == [[[[10, 102, 20, 200]]]]
    with pytest.raises(ValueError, match="output_padding 2 must be less than stride 2"):
        transpose((1, 2), (0, 1), (0, 2))


def test_nan_reaches_only_the_windows_that_hold_it(rng, backend):
    x, w = random_values(rng, (2, 3, 9, 19), "float32"), random_values(rng, (8, 3, 3, 3), "float32")
    x[0, 1, 4, 18] = x[1, 2, 0, 0] = np.nan
    got = tn.fused_conv_relu(x, w, padding=1)
    assert_sums(got, partial(conv2d, padding=(1, 1)), (x, w), "float32", "relu")


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 3), (35, 22), (12, 9)])
def test_a_transposed_kernel_much_longer_than_the_image(rng, stride, dilation):
    x, w = rng.integers(-3, 4, 3).astype("f"), rng.integers(-3, 4, 700).astype("f")
    spread = [
        np.kron(v, np.eye(n)[0])[: (len(v) - 1) * n + 1] for v, n in [(x, stride), (w, dilation)]
    ]
    want = np.convolve(*spread)[5:-5]
    for axis in range(2):
        shape, steps, padding, gaps = (
            (n, m)[:: 1 - 2 * axis] for n, m in [(-1, 1), (stride, 1), (5, 0), (dilation, 1)]
        )
        images, weight = (tensor(v.reshape(1, 1, *shape)) for v in (x, w))
        got = tn.conv_transpose2d(images, weight, None, steps, padding, dilation=gaps)
        assert_matches(got, want.reshape(1, 1, *shape), "float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_transposed_weight_that_is_not_finite_reaches_only_its_own_terms(rng, backend, dtype):
    for _ in few(range(30)):
        groups, inputs, outputs = (int(pick(rng, [1, 1, 2, 17])) for _ in range(3))
        size, kernel, stride, dilation = rng.integers(1, [[6], [5], [4], [3]], (4, 2))
        extra = rng.integers(0, np.maximum(stride, dilation))
        full = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra
        padding = rng.integers(0, (full + 1) // 2)
        x = rng.integers(1, 3, (groups, inputs, *size)).astype(dtype)
        w = rng.integers(-2, 3, (groups, inputs, outputs, *kernel)).astype(dtype)
        w.flat[rng.integers(w.size)] = pick(rng, [np.inf, -np.inf, np.nan])
        want = np.zeros((groups, outputs, *full), dtype)
        for tap in np.ndindex(*kernel):
            rows, cols = (
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, dilation, size, stride, strict=True)
            )
            want[..., rows, cols] += (x[:, :, None] * w[(..., *tap, None, None)]).sum(axis=1)
        want = want[..., padding[0] : full[0] - padding[0], padding[1] : full[1] - padding[1]]
        x, w, want = (array.reshape(-1, *array.shape[2:]) for array in (x, w, want))
        pairs = [pair.tolist() for pair in (stride, padding, extra, dilation)]
        with described(x, w, groups, pairs):
            got = tn.conv_transpose2d(tensor(x), tensor(w), None, *pairs[:3], groups, pairs[3])
            assert_matches(got, want, dtype)


def test_empty_convolutions(backend):
    assert tn.conv2d(tn.ones((0, 3, 5, 5)), tn.ones((4, 3, 3, 3))).shape == (0, 4, 3, 3)
    assert tn.conv2d(tn.ones((2, 3, 5, 5)), tn.ones((0, 3, 3, 3))).shape == (2, 0, 3, 3)
    got = tn.conv2d(tn.ones((1, 0, 4, 4)), tn.ones((2, 0, 3, 3)), [1.0, 2.0])
    assert got.tolist() == [[[[1, 1]] * 2, [[2, 2]] * 2]]


@pytest.mark.cpu_only
def test_scratch_does_not_grow_with_the_batch(backend):
    pool, cached = tn.default_pool(DEVICE), []
    for batch in (16, 64):
        x, w = tn.ones((batch, 8, 40, 40), dtype="float32"), tn.ones((8, 8, 3, 3), dtype="float32")
        pool.purge()
        y = tn.conv2d(x, w)
        cached.append(pool.stats().cached)
        assert float(y.min()) == 72
        del y
    assert cached[1] <= 2 * cached[0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_residual_blocks(rng, backend, dtype):
    def convolve(x, w, b):
        return conv2d(x, w, b, padding=np.array(w.shape[2:]) // 2)

    for layer, x, w1, w2, hidden, width in [
        (lambda x, w, b: x @ w + b, (3, 11, 70), (70, 90), (90, 70), 90, 70),
        (convolve, (2, 5, 9, 21), (8, 5, 3, 5), (5, 8, 3, 3), 8, 5),
        (convolve, (2, 5, 9, 21), (8, 5, 3, 3), (5, 8, 1, 1), 8, 5),
    ]:
        operands = [random_array(rng, shape, dtype) for shape in (x, w1, w2, (hidden,), (width,))]

        def block(x, w1, w2, b1, b2, layer=layer):
            return x + layer(np.maximum(layer(x, w1, b1), 0), w2, b2)

        with described(*operands):
            assert_sums(tn.fused_residual_block(*operands), block, operands, dtype, "relu")


def random_pooling(rng, dtype):
    kernel, stride = pair(rng, [1, 2, 3, 3, 7, 12]), pair(rng, [1, 2, 2, 3, 12])
    padding = tuple(rng.integers(k // 2 + 1) for k in kernel)
    size = np.array(kernel) + pair(rng, [0, 1, 6, 40])
    return random_array(rng, (2, 3, *size), dtype, True), kernel, stride, padding


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_pooling(rng, dtype):
    for _ in few(range(8)):
        x, *window = random_pooling(rng, dtype)
        with described(x, *window):
            want = windows(widened(x), *window, np.nanmin(widened(x))).max(axis=0)
            got, indices = tn.max_pool2d(tensor(x, dtype), *window, return_indices=True)
            assert_matches(got, want, dtype)
            found = np.take_along_axis(x.reshape(2, 3, -1), host(indices).reshape(2, 3, -1), -1)
            assert_matches(got, found.reshape(got.shape), dtype)

            cells, result = windows(precise(x), *window, 0), dtype if dtype in FLOATS else "float64"
            atol = 1e-6 * np.abs(cells).mean(axis=0) + (2.0**-9 if "8_" in dtype else 0)
            got = tn.avg_pool2d(tensor(x, dtype), *window)
            assert_matches(got, cells.mean(axis=0), result, epsilon(result), atol)


def test_pooling_keywords():
    x = tn.arange(1.0, 16.0).reshape(1, 3, 5)
    assert tn.max_pool2d(x, 2).tolist() == [[[7, 9]]]
    assert tn.max_pool2d(x, 2, ceil_mode=True).tolist() == [[[7, 9, 10], [12, 14, 15]]]
    assert tn.max_pool2d(x, 2, 1, dilation=2).tolist() == [[[13, 14, 15]]]
    assert tn.avg_pool2d(x, 2, ceil_mode=True).tolist() == [[[4, 6, 7.5], [11.5, 13.5, 15]]]
    assert tn.avg_pool2d(x, 2, padding=1)[0, 0].tolist() == [0.25, 1.25, 2.25]
    assert tn.avg_pool2d(x, 2, padding=1, count_include_pad=False)[0, 0].tolist() == [1, 2.5, 4.5]
    assert tn.avg_pool2d(x, 2, divisor_override=1).tolist() == [[[16, 24]]]


def test_pooling_many_rows_and_wide_windows(rng):
    x = random_values(rng, (2, 5, 301, 310), "float32")
    assert_matches(tn.max_pool2d(x, 3, 2, 1), windows(x, (3, 3), (2, 2), (1, 1), -np.inf).max(0))
    want = precise(x).mean(axis=(2, 3), keepdims=True)
    assert_matches(tn.avg_pool2d(x, (301, 310)), want, "float32", rtol=2e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: tn.conv2d(x(5, 5), x(1, 1, 3, 3)), r"conv2d: x must be \(N, C, H, W\)"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 3, 3)), r"weight must be \(K, C / groups"),
        (lambda x: tn.conv2d(x(3, 5, 5), x(2, 4, 3, 3)), r"has 3 channels but weight .* takes 4"),
        (lambda x: tn.conv2d(x(3, 5, 5), x(2, 1, 3, 3), groups=2), "3 channels, which 2 groups"),
        (lambda x: tn.conv2d(x(4, 5, 5), x(3, 2, 3, 3), groups=2), "3 output channels, which 2"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), groups=0), "groups must be positive"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(2, 1, 3, 3), x(3)), r"bias is \(3,\) .* gives 2"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 7)), "spans a width of 7, but .* has 5"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), stride=0), "stride must be from 1"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), padding=-1), "padding must be from 0"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), padding=2**70), "padding is out of range"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), None, 2, "same"), "needs a stride of 1"),
        (lambda x: tn.conv2d(x(1, 5, 5), x(1, 1, 3, 3), stride=(1, 1, 1)), "one integer or two"),
        (lambda x: tn.conv_transpose2d(x(3, 5, 5), x(2, 3, 3, 3)), "has 3 channels .* takes 2"),
        (lambda x: tn.conv_transpose2d(x(1, 1, 1), x(1, 1, 3, 3), padding=2), "takes 4 from"),
        (lambda x: tn.fused_residual_block(x(2, 3), x(3, 4), x(4, 5)), "width of 5 but x .* has 3"),
        (lambda x: tn.fused_residual_block(x(2, 3), x(3, 4), x(5, 3)), "takes 5 .* w1 gives 4"),
        (lambda x: tn.fused_residual_block(x(1, 4, 4), x(1, 1, 2, 2), x(1, 1, 3, 3)), "odd"),
        (lambda x: tn.max_pool2d(x(1, 2, 2), 3), "max_pool2d: the kernel spans a height of 3"),
        (lambda x: tn.max_pool2d(x(1, 5, 5), 3, padding=2), "padding 2 is over half"),
        (lambda x: tn.avg_pool2d(x(1, 5, 5), 0), "avg_pool2d: the kernel size must be from 1"),
        (lambda x: tn.avg_pool2d(x(1, 5, 5), 2, divisor_override=0), "must not be 0"),
    ],
)
def test_bad_layers(call, words):
    with pytest.raises(ValueError, match=words):
        call(lambda *shape: tn.ones(shape))
