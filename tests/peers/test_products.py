"""Layers against PyTorch's, with all of their keywords."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, described, pick, random_values

import tensorn as tn


def compare(ours, theirs, *operands, **options):
    """Both give the same results, or both refuse."""
    with described(*operands, options):
        try:
            want = theirs(*map(torch.from_numpy, operands), **options)
        except RuntimeError:
            with pytest.raises(ValueError):
                ours(*operands, **options)
            return
        got = ours(*operands, **options)
        for mine, other in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
            assert_matches(mine, other.numpy(), atol=1e-10)


def pair(rng, low, high):
    return tuple(map(int, rng.integers(low, high + 1, 2)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("backend", ["native", "openblas"])
def test_convolutions(rng, backend):
    for _ in range(150):
        groups, inputs, outputs = map(int, rng.integers(1, 5, 3))
        kernel = pair(rng, 1, 4)
        x = random_values(
            rng, (*pick(rng, [(), (2,)]), groups * inputs, *pair(rng, 5, 20)), "float64"
        )
        w = random_values(rng, (groups * outputs, inputs, *kernel), "float64")
        transposed = random_values(rng, (groups * inputs, outputs, *kernel), "float64")
        b = random_values(rng, (groups * outputs,), "float64")
        common = {"dilation": pair(rng, 1, 3), "groups": groups}
        window = {"stride": pair(rng, 1, 3), "padding": pair(rng, 0, 2), **common}
        with tn.backend(backend):
            compare(tn.conv2d, F.conv2d, x, w, b, **window)
            compare(tn.conv2d, F.conv2d, x, w, padding="same", **common)
            window["output_padding"] = pair(rng, 0, 1)
            compare(tn.conv_transpose2d, F.conv_transpose2d, x, transposed, b, **window)


def test_pooling(rng):
    for _ in range(400):
        x = np.round(random_values(rng, (2, 2, *pair(rng, 4, 20)), "float64"))
        x[rng.random(x.shape) < 0.02] = np.nan
        window = {
            "kernel_size": pair(rng, 1, 5),
            "stride": pick(rng, [None, pair(rng, 1, 4)]),
            "padding": pair(rng, 0, 1),
            "ceil_mode": bool(rng.integers(2)),
        }
        dilation = pair(rng, 1, 2)
        compare(tn.max_pool2d, F.max_pool2d, x, **window, dilation=dilation, return_indices=True)
        window["count_include_pad"] = bool(rng.integers(2))
        compare(
            tn.avg_pool2d, F.avg_pool2d, x, **window, divisor_override=pick(rng, [None, None, 3])
        )


def test_attention(rng):
    def theirs(*operands, causal=False, scale):
        return F.scaled_dot_product_attention(
            *operands, is_causal=causal, scale=scale, enable_gqa=True
        )

    for length in (1, 3, 30, 200):
        q, k, v = (random_values(rng, (2, heads, length, 24), "float64") for heads in (6, 2, 2))
        for scale in (None, 0.05):
            compare(tn.attention, theirs, q, k, v, causal=True, scale=scale)
            for dtype in ("bool", "float64"):
                mask = random_values(rng, (2, 1, length, length), dtype)
                compare(tn.attention, theirs, q, k, v, mask, scale=scale)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "gelu", "sigmoid", "silu", "tanh"])
def test_linear(rng, name):
    def theirs(x, w, b, activation):
        return getattr(F, activation)(F.linear(x, w, b))

    x, w, b = (random_values(rng, shape, "float64") for shape in ((3, 11, 70), (90, 70), (90,)))
    compare(tn.linear, theirs, x, w, b, activation=name)
