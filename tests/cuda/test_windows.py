"""Each route that gradients, residuals and layouts add to convolution and pooling, once."""

from functools import partial

import numpy as np
import pytest
from conv_support import conv2d, of_weight
from product_support import assert_sums
from support import assert_matches, host, random_values, tensor

import tensorn as tn


def with_channels_last(x):
    return tensor(np.ascontiguousarray(x.transpose(0, 2, 3, 1))).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("w", "groups", "dtype"),
    [((32, 11, 3, 2), 2, "float32"), ((3, 1, 3, 2), 3, "float32"), ((8, 8, 3, 2), 1, "float16")],
    ids=["tiles", "a block for each weight", "tensor cores"],
)
def test_the_weights_gradient(rng, w, groups, dtype):
    window = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    x = random_values(rng, (3, groups * w[1], 9, 22), dtype)
    layer = partial(tn.conv2d, tensor(x), **window, groups=groups)
    y, pull = tn.vjp(layer, tensor(np.ones(w, dtype)))
    g = random_values(rng, y.shape, dtype)
    assert_sums(pull(tensor(g))[0], partial(of_weight, shape=w, **window), (x, g), dtype)


def test_a_residual_beside_tensor_cores(rng):
    shapes = (2, 8, 5, 6), (8, 8, 3, 3), (2, 8, 3, 4)
    x, w, r = operands = [random_values(rng, shape, "float16") for shape in shapes]
    got = tn.conv2d(with_channels_last(x), tn.pack(tensor(w)), activation="relu", residual=r)
    assert got.strides[1] == 2
    assert_sums(got, lambda x, w, r: conv2d(x, w) + r, operands, "float16", "relu")


def test_pooling_and_its_gradients_follow_the_cpu(rng):
    x = np.round(random_values(rng, (2, 3, 7, 8), "float16"))
    for pool in (
        lambda x: tn.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: tn.avg_pool2d(x, 3, 2, 1, True),
        lambda x: tn.adaptive_avg_pool2d(x, (3, 9)),
    ):
        (want, pull_here), (got, pull) = tn.vjp(pool, x), tn.vjp(pool, with_channels_last(x))
        g = random_values(rng, want.shape, "float16")
        assert got.strides[1] == 2
        assert_matches(got, want.numpy(), "float16", 2e-3)
        expected = pull_here(tn.asarray(g))[0].numpy()
        np.testing.assert_allclose(host(pull(tensor(g))[0]), expected, 2e-3, 1e-4)
