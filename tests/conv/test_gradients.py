"""The gradients of convolution and pooling, by finite differences and by their definitions."""

from functools import partial

import numpy as np
import pytest
from conv_support import channels_last, of_weight, pair, random_layer
from gradient_support import check_gradient
from on_device import tn
from product_support import assert_sums
from support import assert_matches, described, few, host, pick, random_values, tensor

# They compile too many kernels for the double, which has tests/cuda/test_windows.py.
pytestmark = [pytest.mark.any_device, pytest.mark.needs_gpu]


def normal(rng, *shapes):
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.once
@pytest.mark.parametrize("transposed", [False, True])
def test_random_layers(rng, transposed):
    layer = tn.conv_transpose2d if transposed else tn.conv2d
    for dtype in few(["float64"] * 6 + ["complex128"]):
        operands, options = random_layer(rng, dtype, transposed)
        with described(options):
            check_gradient(partial(layer, **options), *operands, rng=rng)


@pytest.mark.once
@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (partial(tn.conv1d, padding="same", activation="tanh"), [(2, 6), (8, 2, 4), (8,)]),
        (partial(tn.conv_transpose1d, output_padding=2, dilation=3), [(2, 2, 3), (2, 3, 2)]),
        (partial(tn.conv3d, stride=(2, 1, 1), padding=1), [(2, 2, 4, 3, 3), (3, 2, 3, 2, 2)]),
        (
            lambda x, w, r: tn.conv2d(x, w, groups=3, activation="relu", residual=r),
            [(2, 3, 4, 5), (3, 1, 2, 2), (3, 3, 4)],
        ),
        (tn.fused_residual_block, [(3, 4), (4, 5), (5, 4), (5,), (4,)]),
        (tn.fused_residual_block, [(2, 4, 4), (3, 2, 3, 3), (2, 3, 1, 3)]),
        (lambda x: tn.max_pool2d(x, 3, 2, 1, ceil_mode=True) ** 2, [(2, 3, 6, 7)]),
        (lambda x: tn.max_pool1d(x, 2, 1, 1, 2, return_indices=True)[0] ** 2, [(3, 7)]),
        (lambda x: tn.avg_pool2d(x, 3, 2, 1, True, False) ** 2, [(2, 3, 6, 7)]),
        (lambda x: tn.avg_pool1d(x, 3, 2, 1) ** 2, [(2, 3, 7)]),
        (lambda x: tn.adaptive_avg_pool2d(x, (4, 9)) ** 2, [(3, 6, 7)]),
    ],
)
def test_first_and_second_derivatives(rng, f, shapes):
    check_gradient(f, *normal(rng, *shapes), rng=rng, order=2)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((5, 3, 20, 21), (32, 3, 3, 3)),
        ((3, 90, 9, 8), (70, 90, 3, 3)),
        ((2, 2, 5, 300), (5, 2, 1, 4)),
        ((9, 21, 12, 12), (21, 1, 3, 3)),
        ((2, 12, 7, 7), (40, 6, 1, 1)),
    ],
)
def test_the_weights_gradient(rng, restore_threads, x, w):
    for dtype in few(["float32", "float32", "bfloat16"]):
        window = {name: pair(rng, [1, 1, 2]) for name in ("stride", "padding", "dilation")}
        images = pick(rng, [channels_last, np.asarray])(random_values(rng, x, dtype))
        layer = partial(tn.conv2d, tensor(images), **window, groups=x[1] // w[1])
        y, pull = tn.vjp(layer, tn.ones(w, dtype=dtype))
        g, results = random_values(rng, y.shape, dtype), set()
        with described(images, g, window):
            for threads in (1, 3):
                tn.set_num_threads(threads)
                (got,) = pull(tensor(g))
                results.add(host(got).tobytes())
            assert len(results) == 1
            assert_sums(got, partial(of_weight, shape=w, **window), (images, g), dtype)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_a_network_in_float32_follows_float64(rng, layout):
    def loss(x, w1, w2, w3):
        x = tn.max_pool2d(tn.conv2d(x, w1, padding=1, activation="relu"), 2)
        x = tn.avg_pool2d(tn.conv2d(x, w2, padding=1, activation="relu", residual=x), 2, 1)
        return (tn.conv2d(x, w3, stride=2) ** 2).mean()

    values = normal(rng, (4, 3, 16, 18), (40, 3, 3, 3), (40, 40, 3, 3), (20, 40, 3, 3))
    values[0] = layout(values[0])
    grads = [
        tn.grad(loss, (0, 1, 2, 3))(*(tensor(each.astype(dtype)) for each in values))
        for dtype in ("float32", "float64")
    ]
    for got, want in zip(*grads, strict=True):
        assert_matches(got, host(want), "float32", 0, 1e-5 * np.abs(host(want)).max())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_maximum_passes_its_gradient_to_the_first_or_the_last_nan(dtype):
    x = tn.asarray([[2, 2, np.nan, np.nan, -np.inf, -np.inf, 1, 3, 9]], dtype=dtype)
    assert tn.grad(lambda x: tn.max_pool1d(x, 2).sum())(x).tolist() == [[1, 0, 0, 1, 1, 0, 0, 1, 0]]


@pytest.mark.once
def test_an_activation_gets_sums_that_are_not_rounded():
    x, w = (tn.asarray(each, dtype="float16") for each in ([[400]], [[[-400]]]))
    y, pull = tn.vjp(lambda x: tn.conv1d(x, w, activation="leaky_relu"), x)
    assert (y.dtype, y.item(), pull(tn.ones_like(y))[0].item()) == (tn.float16, -1600, -4)


@pytest.mark.once
def test_gradients_pass_through_a_pack(rng):
    x, w = (tensor(each.astype("f")) for each in normal(rng, (2, 4, 6, 6), (16, 4, 3, 3)))
    got, want = (
        tn.grad(lambda x, w: (tn.conv2d(x, w) ** 2).sum())(x, each) for each in (tn.pack(w), w)
    )
    assert_matches(got, host(want), "float32", 1e-4, 1e-4)


@pytest.mark.once
@pytest.mark.parametrize("layer", [tn.conv1d, tn.conv_transpose1d])
def test_what_where_leaves_out_adds_no_nan(layer):
    def loss(x, w):
        return tn.where([[True, False, False]], layer(x, w), 0).sum()

    of_x, of_w = tn.grad(loss, (0, 1))(tn.asarray([[3, np.nan, np.inf]]), tn.asarray([[[2.0]]]))
    assert (of_x.tolist(), of_w.tolist()) == ([[2, 0, 0]], [[[3]]])


@pytest.mark.once
def test_empty_batches_and_errors():
    def loss(x, w):
        return tn.max_pool2d(tn.conv2d(x, w), 2).sum()

    of_x, of_w = tn.grad(loss, (0, 1))(tn.ones((0, 2, 5, 5)), tn.ones((3, 2, 2, 2)))
    assert of_x.shape == (0, 2, 5, 5) and not of_w.any()
    with pytest.raises(ValueError, match=r"conv2d: x \(1, 5, 5\) has 1 channels"):
        tn.grad(loss)(tn.ones((1, 5, 5)), tn.ones((3, 2, 2, 2)))
    with pytest.raises(ValueError, match=r"fused_residual_block: .* x \(2, 1\) has 1"):
        tn.vjp(tn.fused_residual_block, tn.ones((2, 1)), tn.ones((1, 4)), tn.ones((4, 5)))
